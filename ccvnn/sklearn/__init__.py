"""scikit-learn's multi-layer perceptrons, trained by ccvnn."""

from ccvnn.extras import need

need("sklearn", "sklearn")

from ccvnn.sklearn.estimators import MLPClassifier, MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
