"""What skl2onnx writes loads, and gives scikit-learn's answers."""

import numpy as np
import pytest
from sklearn import compose, decomposition, impute, linear_model, preprocessing, svm, tree
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import ccvnn
from ccvnn import Spec

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:skl2onnx"),
]
skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)  # it trails scikit-learn

X = np.random.default_rng(0).normal(3, 2, (60, 4)).astype("float32")
X[:, 3] = np.arange(60) % 3 * 2
Y = X[:, :2] * [2, -1] + X[:, 2:]


def converted(model, x=X, **options):
    return ccvnn.onnx.load(skl2onnx.to_onnx(model, x[:1], **options).SerializeToString())


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["two targets", "one"])
@pytest.mark.parametrize(
    "steps",
    [
        [linear_model.Ridge()],
        [preprocessing.StandardScaler(), linear_model.Ridge()],
        [preprocessing.MinMaxScaler(), decomposition.PCA(3), linear_model.LinearRegression()],
        [preprocessing.RobustScaler(), MLPRegressor(hidden_layer_sizes=5, max_iter=3)],
    ],
    ids=str,
)
def test_regressors(steps, y, dtype):
    x = X.astype(dtype)
    model = make_pipeline(*steps).fit(x, y)
    assert_close(converted(model, x)(x)[0].reshape(y.shape), model.predict(x))


@pytest.mark.parametrize("zipmap", [True, False])
@pytest.mark.parametrize("classes", [[0, 1], [-5, 2, 7]])
@pytest.mark.parametrize(
    "classifier",
    [MLPClassifier(8, max_iter=5, random_state=0), linear_model.LogisticRegression()],
    ids=["network", "logistic"],
)
def test_classifiers(classifier, classes, zipmap, exported):
    y = np.take(classes, Y[:, 0].argsort().argsort() * len(classes) // len(Y))
    model = make_pipeline(preprocessing.StandardScaler(), classifier).fit(X, y)
    loaded = converted(model, options={"zipmap": zipmap})
    for function in (loaded, exported(loaded, Spec((None, 4), "float32"))):
        labels, probabilities = function(X)
        assert labels.tolist() == model.predict(X).tolist()
        assert_close(probabilities, model.predict_proba(X))


def test_a_classifier_without_probabilities():
    model = svm.LinearSVC().fit(X, X[:, 3].astype(int))
    labels, scores = converted(model)(X)
    assert labels.tolist() == model.predict(X).tolist()
    assert_close(scores, model.decision_function(X))


@pytest.mark.parametrize(
    "transformer",
    [
        preprocessing.MaxAbsScaler(),
        preprocessing.Normalizer("l1"),
        preprocessing.Normalizer("l2"),
        preprocessing.Binarizer(threshold=2),
        preprocessing.PolynomialFeatures(),
        compose.make_column_transformer(
            (preprocessing.StandardScaler(), [2, 0]),
            (preprocessing.OneHotEncoder(sparse_output=False), [3]),
            (preprocessing.OrdinalEncoder(), [3]),
        ),
    ],
    ids=lambda transformer: type(transformer).__name__,
)
def test_transformers(transformer):
    x = np.r_[X, np.zeros((1, 4), "float32")]
    assert_close(converted(transformer.fit(x))(x)[0], transformer.transform(x))


def test_missing_values_and_unknown_categories():
    x = np.where(X > 5, np.nan, X)
    assert_close(converted(imputer := impute.SimpleImputer().fit(x))(x)[0], imputer.transform(x))
    codes = np.array([[1], [4]])
    encoder = converted(preprocessing.OneHotEncoder().fit(codes), codes)
    assert encoder([[4]])[0].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match="not among its 2 categories"):
        encoder([[2]])


def test_the_slope_through_a_pipeline():
    scaler, ridge = preprocessing.StandardScaler(), linear_model.Ridge()
    model = converted(make_pipeline(scaler, ridge).fit(X, Y[:, 0]))
    assert_close(ccvnn.grad(lambda x: model(x)[0].sum())(X[:1]), [ridge.coef_ / scaler.scale_])


def test_what_is_missing_is_named():
    with pytest.raises(NotImplementedError, match=r"ai\.onnx\.ml\.TreeEnsembleRegressor"):
        converted(tree.DecisionTreeRegressor().fit(X, Y[:, 0]))
    for classifier in (MLPClassifier(2, max_iter=1), linear_model.LogisticRegression()):
        with pytest.raises(NotImplementedError, match="string"):
            converted(classifier.fit(X, np.where(X[:, 0] > 3, "high", "low")))
