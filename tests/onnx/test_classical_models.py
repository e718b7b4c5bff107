"""Models as skl2onnx and onnxmltools export them, on scikit-learn's data sets, unscaled."""

import lightgbm
import numpy as np
import onnxmltools
import pytest
import xgboost
from onnx_tools import assert_close
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, linear_model, neural_network, preprocessing, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 150
SMALL = {"n_estimators": 10, "random_state": 0}


def data(name, missing=False):
    x, y = getattr(datasets, f"load_{name}")(
        return_X_y=True, **({"scaled": False} if name == "diabetes" else {})
    )
    rng = np.random.default_rng(0)
    if missing:
        x[rng.random(x.shape) < 0.15] = np.nan
    order = rng.permutation(len(x))
    return x[order].astype(np.float32), y[order]


def exported(model, name, missing=False):
    """The model, trained on two thirds of the rows, and rows from both parts."""
    x, y = data(name, missing)
    model.fit(x[len(x) // 3 :], y[len(x) // 3 :])
    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if isinstance(model, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(model, initial_types=types), {"X": x[:ROWS]}
    if isinstance(model, lightgbm.LGBMModel):
        return onnxmltools.convert_lightgbm(model, initial_types=types), {"X": x[:ROWS]}
    return to_onnx(model, x[:1]), {"X": x[:ROWS]}


def mlp(kind, activation):
    return kind(hidden_layer_sizes=(16, 8), activation=activation, max_iter=30, random_state=0)


CLASSIFIERS = {
    "logistic": lambda: linear_model.LogisticRegression(),
    "ridge": lambda: linear_model.RidgeClassifier(),
    "linear_svc": lambda: svm.LinearSVC(),
    "svc": lambda: make_pipeline(preprocessing.StandardScaler(), svm.SVC(kernel="linear")),
    "mlp": lambda: mlp(neural_network.MLPClassifier, "relu"),
    "scaled_tanh_mlp": lambda: make_pipeline(
        preprocessing.StandardScaler(), mlp(neural_network.MLPClassifier, "tanh")
    ),
    "normalised_logistic": lambda: make_pipeline(
        preprocessing.Normalizer(), linear_model.LogisticRegression()
    ),
    "tree": lambda: tree.DecisionTreeClassifier(random_state=0),
    "forest": lambda: ensemble.RandomForestClassifier(**SMALL),
    "scaled_forest": lambda: make_pipeline(
        preprocessing.StandardScaler(), ensemble.RandomForestClassifier(max_depth=4, **SMALL)
    ),
    "boosting": lambda: ensemble.GradientBoostingClassifier(**SMALL),
    "xgboost": lambda: xgboost.XGBClassifier(n_jobs=1, **SMALL),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **SMALL),
}
REGRESSORS = {
    "linear": lambda: linear_model.LinearRegression(),
    "linear_svr": lambda: svm.LinearSVR(random_state=0),
    "svr": lambda: make_pipeline(preprocessing.StandardScaler(), svm.SVR(kernel="linear")),
    "logistic_mlp": lambda: mlp(neural_network.MLPRegressor, "logistic"),
    "pca_ridge": lambda: make_pipeline(preprocessing.RobustScaler(), PCA(4), linear_model.Ridge()),
    "extra_trees": lambda: ensemble.ExtraTreesRegressor(n_estimators=3, random_state=0),
    "min_max_boosting": lambda: make_pipeline(
        preprocessing.MinMaxScaler(), ensemble.GradientBoostingRegressor(**SMALL)
    ),
    "xgboost": lambda: xgboost.XGBRegressor(n_jobs=1, **SMALL),
    "lightgbm": lambda: lightgbm.LGBMRegressor(n_jobs=1, verbose=-1, **SMALL),
}
WITH_MISSING = {
    "xgboost": CLASSIFIERS["xgboost"],
    "lightgbm": CLASSIFIERS["lightgbm"],
    "imputed_logistic": lambda: make_pipeline(
        SimpleImputer(), preprocessing.StandardScaler(), linear_model.LogisticRegression()
    ),
    "imputed_columns_forest": lambda: make_pipeline(
        make_column_transformer(
            (make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [0, 3, 7, 20]),
            (SimpleImputer(strategy="median"), [1, 22, 27]),
        ),
        ensemble.RandomForestClassifier(**SMALL),
    ),
}


@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_classifier(secret, kind, name):
    printed = secret.agrees(*exported(CLASSIFIERS[kind](), name))
    assert "either branch" not in printed


@pytest.mark.parametrize("name", ["iris", "digits"])
@pytest.mark.parametrize("kind", ["logistic", "mlp", "forest", "xgboost"])
def test_classifier_on_other_data(secret, kind, name):
    secret.agrees(*exported(CLASSIFIERS[kind](), name))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_regressor(secret, kind):
    assert "either branch" not in secret.agrees(*exported(REGRESSORS[kind](), "diabetes"))


@pytest.mark.parametrize("kind", WITH_MISSING)
def test_missing_values(secret, kind):
    printed = secret.agrees(*exported(WITH_MISSING[kind](), "breast_cancer", missing=True))
    assert "either branch" not in printed


@pytest.mark.parametrize("kind", ["logistic", "mlp", "scaled_forest", "xgboost"])
def test_public_weights(secret, kind):
    secret.agrees(*exported(CLASSIFIERS[kind](), "wine"), "--public-weights")
    assert not (secret.out / "bob/model.safetensors").exists()


def test_trees_on_secret_features_say_that_splits_round(secret):
    model = make_pipeline(PCA(4), ensemble.RandomForestClassifier(**SMALL))
    assert "either branch" in secret.agrees(*exported(model, "wine"))


@pytest.mark.parametrize("kind", ["logistic", "mlp", "forest"])
def test_string_labels_come_back_as_they_are(secret, kind):
    x, y = data("iris")
    names = np.array(["setosa", "versicolor", "virginica"])
    model = to_onnx(CLASSIFIERS[kind]().fit(x, names[y]), x[:1])
    assert '["setosa", "versicolor", "virginica"]' in secret.load(model).stdout
    secret.check(model, {"X": x})


def test_tiny_weights_on_huge_features(secret):
    rng = np.random.default_rng(0)
    x = rng.uniform(1e8, 2e9, (50, 3)).astype(np.float32)
    model = linear_model.LinearRegression().fit(x.astype(float), x @ [1e-9, -2e-9, 3e-10])
    secret.agrees(to_onnx(model, x[:1]), {"X": x})


def test_float64_trees_are_exact(secret):
    x, y = datasets.load_diabetes(return_X_y=True)
    model = tree.DecisionTreeRegressor(max_depth=5).fit(x, y)
    secret.load(to_onnx(model, x[:1]))
    secret.start({"X": x})
    assert_close(secret.result("variable")[:, 0], model.predict(x))


def test_support_vectors_of_unscaled_features(secret):
    """onnxruntime sums the vectors' huge, opposed terms in float32, so float64 is the reference."""
    model, inputs = exported(svm.SVR(kernel="linear", max_iter=20000), "diabetes")
    given = {a.name: np.array(a.floats, np.float64) for a in model.graph.node[0].attribute}
    weights = given["coefficients"] @ given["support_vectors"].reshape(-1, 10)
    secret.load(model)
    secret.start(inputs)
    assert_close(secret.result("variable")[:, 0], inputs["X"] @ weights + given["rho"])


def test_the_graph_tells_nothing_of_a_forest_but_its_size(secret):
    graphs = []
    for seed in range(2):
        forest = ensemble.RandomForestClassifier(5, max_depth=2, random_state=seed)
        secret.load(exported(forest, "digits")[0])
        graphs.append(secret.ops())
    assert graphs[0] == graphs[1]
