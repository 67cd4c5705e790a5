import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ccvnn
from ccvnn.sklearn import MLPClassifier, MLPRegressor, network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.standard_normal((90, 4)) * (rng.random((90, 4)) < 0.8)
WEIGHTS = rng.integers(0, 4, 90)
TARGETS = {
    "value": X[:, 0] * X[:, 1],
    "values": np.sin(X[:, :3]),
    "counts": rng.poisson(np.exp(X[:, :2] / 2)),
    "binary": np.where(X[:, 0] > X[:, 1], "yes", "no"),
    "classes": np.array(["b", "c", "a"])[X[:, :3].argmax(1)],
    "labels": (X[:, :3] > 0).astype(int),
}
RECORDS = ["loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_"]
COUNTS = ["n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"]
SMALL = {"hidden_layer_sizes": 6, "batch_size": 16, "max_iter": 8, "random_state": 3}


def pair(target, **settings):
    name = "MLPClassifier" if target in ("binary", "classes", "labels") else "MLPRegressor"
    return [getattr(home, name)(**SMALL | settings) for home in (ccvnn.sklearn, neural_network)]


def assert_alike(ours, theirs, x=X, tolerance=1e-8):
    def close(a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    assert {k for k in vars(ours) if k[0] != "_"} == {k for k in vars(theirs) if k[0] != "_"}
    assert [getattr(ours, k) for k in COUNTS] == [getattr(theirs, k) for k in COUNTS]
    for name in RECORDS:
        if (value := getattr(theirs, name, None)) is None:
            assert getattr(ours, name, None) is None
        else:
            close(getattr(ours, name), value)
    for a, b in zip(
        ours.coefs_ + ours.intercepts_, theirs.coefs_ + theirs.intercepts_, strict=True
    ):
        close(a, b)
    if hasattr(theirs, "classes_"):
        np.testing.assert_array_equal(ours.predict(x), theirs.predict(x), strict=True)
        close(ours.predict_log_proba(x), theirs.predict_log_proba(x))
    else:
        close(ours.predict(x), theirs.predict(x))


STALLING = {"tol": 0.05, "n_iter_no_change": 2, "max_iter": 60}
STOPPING = STALLING | {"early_stopping": True, "validation_fraction": 0.2}
SETTINGS = [
    *((target, {"alpha": 0.3}) for target in TARGETS if target != "counts"),
    ("counts", {"loss": "poisson"}),
    ("value", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 0.01, "learning_rate_init": 0.1}),
    ("value", {"hidden_layer_sizes": (5, 3), "activation": "tanh", "shuffle": False}),
    ("value", {"hidden_layer_sizes": (), "batch_size": "auto"}),
    ("value", {"activation": "logistic", "solver": "sgd", "nesterovs_momentum": False}),
    ("value", {"activation": "identity", "solver": "sgd", "momentum": 1.0}),
    ("value", {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3}),
    ("value", {"solver": "sgd", "learning_rate": "adaptive", **STALLING}),
    ("value", STALLING),
    *((target, STOPPING) for target in ("values", "binary", "classes", "labels")),
    ("values", {"solver": "lbfgs", "alpha": 0.3}),
    ("classes", {"solver": "lbfgs", "max_fun": 4}),
]


@pytest.mark.parametrize(("target", "settings"), SETTINGS, ids=str)
def test_training_follows_scikit_learns_step_for_step(target, settings):
    assert_alike(*[each.fit(X, TARGETS[target]) for each in pair(target, **settings)])


@pytest.mark.parametrize("settings", [STOPPING, {"solver": "lbfgs"}], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_weights_and_sparse_features(settings, form):
    both = pair("classes", alpha=0.3, **settings)
    assert_alike(*[each.fit(form(X), TARGETS["classes"], WEIGHTS) for each in both], form(X))


def test_single_precision_stays_single():
    x = np.float32(X)
    ours, theirs = [each.fit(x, TARGETS["classes"]) for each in pair("classes")]
    assert_alike(ours, theirs, x, 1e-4)
    assert ours.coefs_[0].dtype == ours.predict_proba(x).dtype == np.float32


def test_partial_fit_survives_pickling_and_other_estimators():
    y, both = TARGETS["classes"], pair("classes")
    for start in (0, 30, 60):
        for each in both:
            each.partial_fit(X[start : start + 30], y[start : start + 30], classes=["a", "b", "c"])
        both = pickle.loads(pickle.dumps(both))
        MLPClassifier(**SMALL).fit(X[:30], y[:30])
    assert_alike(*both)


def test_a_warm_start_goes_on_from_edited_parameters():
    both = pair("value", warm_start=True)
    for each in both:
        each.fit(X, TARGETS["value"]).coefs_[0] *= 2
        each.fit(X, TARGETS["value"])
    assert_alike(*both)


def test_equal_estimators_share_one_compiled_step():
    network.forget()
    for alpha, rate in [(0.0, 0.1), (0.5, 0.01)]:
        fitted = MLPRegressor(**SMALL, alpha=alpha, learning_rate_init=rate).fit(X[:80], X[:80, 0])
    model = network.network_for(fitted.coefs_ + fitted.intercepts_, "relu", "identity").model
    assert len(model._programs["training"][1][1].step._programs) <= 1


def test_digits_and_diabetes_score_as_scikit_learns_do():
    for target, load, least in [
        ("classes", datasets.load_digits, 0.9),
        ("value", datasets.load_diabetes, 0.4),
    ]:
        x, y = load(return_X_y=True)
        y = y if target == "classes" else (y - y.mean()) / y.std()
        both = pair(target, hidden_layer_sizes=32, batch_size=32, max_iter=50)
        fitted = [make_pipeline(StandardScaler(), each).fit(x[::2], y[::2]) for each in both]
        ours, theirs = [each.score(x[1::2], y[1::2]) for each in fitted]
        assert ours == pytest.approx(theirs, abs=0.003)
        assert ours > least


@pytest.mark.slow
def test_a_parallel_search_shares_out_the_cores():
    from joblib import cpu_count
    from joblib.externals.loky import get_reusable_executor

    scoring = {"r2": "r2", "threads": lambda *_: ccvnn.get_num_threads()}
    grid = {"alpha": [1e-4, 1e3]}
    search = GridSearchCV(MLPRegressor(**SMALL), grid, scoring=scoring, refit="r2", cv=2, n_jobs=2)
    search.fit(X, X[:, 0])
    get_reusable_executor().shutdown()
    assert search.cv_results_["mean_test_threads"].max() <= max(1, cpu_count() // 2)
    assert_alike(search.best_estimator_, pair("value", **search.best_params_)[1].fit(X, X[:, 0]))


@pytest.mark.parametrize("kind", [MLPRegressor, MLPClassifier])
@pytest.mark.slow
def test_check_estimator(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        results = check_estimator(kind(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_warnings_and_progress(capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=8"):
        MLPRegressor(**SMALL, verbose=True).fit(X, X[:, 0])
    assert "Iteration 8, loss = " in capsys.readouterr().out
    with pytest.warns(UserWarning, match="clipped"):
        MLPRegressor(**SMALL).partial_fit(X[:5], X[:5, 0])
    assert not hasattr(MLPRegressor(solver="lbfgs"), "partial_fit")


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: MLPRegressor(hidden_layer_sizes=(3, 0)).fit(X, X[:, 0]), "must be > 0"),
        (lambda: MLPRegressor(alpha=-1).fit(X, X[:, 0]), "'alpha' parameter"),
        (lambda: MLPRegressor(**SMALL).fit(X, X[:, 0], -WEIGHTS), "cannot be negative"),
        (lambda: MLPRegressor(**SMALL).fit(X * 1e200, X[:, 0]), "not finite"),
        (lambda: MLPRegressor(loss="poisson").fit(X, X[:, 0]), "not negative"),
        (lambda: MLPRegressor(**SMALL).fit(X, X[:, 0]).partial_fit(X, X), "had 1 at first"),
        (lambda: MLPRegressor(early_stopping=True).partial_fit(X, X), "early_stopping"),
        (lambda: MLPClassifier().partial_fit(X, WEIGHTS), "classes must be passed"),
        (lambda: MLPClassifier().partial_fit(X, WEIGHTS, classes=[0, 1, 2]), "has the classes"),
    ],
)
def test_mistakes_are_named(use, message):
    with pytest.raises(ValueError, match=message):
        use()
