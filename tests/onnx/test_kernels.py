"""Support vector machines with kernels, and steps that pass through NaN on their way."""

import estimators
import numpy as np
import pytest
from estimators import estimator, exported
from onnx_tools import chain, make_model, normal
from skl2onnx.sklapi import ReplaceTransformer
from sklearn import preprocessing, svm
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("kernel", "classes"), [("rbf", 2), ("rbf", 6), ("poly", 3), ("sigmoid", 2), ("linear", 3)]
)
def test_a_classifier_gives_libsvms_chances(secret, kernel, classes):
    x, label, _ = estimators.numbers(classes)
    last = svm.SVC(kernel=kernel, coef0=0.5, probability=True, random_state=0)
    secret.agrees(*exported(make_pipeline(preprocessing.StandardScaler(), last), x, label)[:2])


def test_sure_classes_and_far_rows(secret):
    x, label, _ = estimators.numbers()
    last = svm.SVC(kernel="linear", probability=True, random_state=0)
    model, inputs, _ = exported(last, np.float32(x + label[:, None]), label)
    inputs["X"][:4] *= np.float32([[-30], [30], [0], [3]])
    secret.agrees(model, inputs)


@pytest.mark.parametrize("kernel", ["poly", "sigmoid"])
def test_a_regressor(secret, kernel):
    secret.agrees(*estimator("SVR", kernel=kernel, degree=2, gamma=0.002)[:2])


def test_a_radial_kernel_on_features_far_from_zero(secret):
    x, _, target = estimators.numbers()
    model, inputs, _ = exported(svm.SVR(gamma=1e-7), np.float32(1e3 * x + 1.7e9), target)
    inputs["X"][0] = 0
    secret.agrees(model, inputs)


def test_distances_in_onnxruntimes_own_op(secret):
    x, _, target = estimators.numbers()
    secret.agrees(*exported(KNeighborsRegressor(), x, target, options={"optim": "cdist"})[:2])


@pytest.mark.parametrize("settings", [{"p": 1, "axis": 0}, {"p": 2}])
def test_norms(secret, settings):
    inputs = {"x": np.float32(normal(4, 3) * [[1], [0], [1e-9], [1e9]])}
    nodes = chain("a = Mul x w; y = LpNormalization a", y=settings)
    secret.agrees(make_model(nodes, inputs, ["y"], {"w": np.float32([2, 0, -3])}), inputs)


EDGES = {"x": np.float32([[-2, 0, 0.5], [3, -0.25, 0]])}
WEIGHTS = {"w": np.float32([1, 2, 3]), "zero": np.float32(0), "e": np.float32([0.3, -1.2, 2])}


@pytest.mark.parametrize("partial", ["Log a", "Sqrt a", "Reciprocal a", "Div w a", "Pow a e"])
def test_a_branch_that_is_not_chosen_may_be_undefined(secret, partial):
    steps = f"a = Mul x w; b = {partial}; c = Add b w; d = %s a zero; y = Where d c a"
    secret.agrees(make_model(chain(steps % "Greater"), EDGES, ["y"], WEIGHTS), EDGES)
    secret.load(make_model(chain(steps % "LessOrEqual"), EDGES, ["y"], WEIGHTS))
    assert "no step drops it" in secret.start(EDGES, check=False).stderr


@pytest.mark.parametrize("partial", ["Sqrt a", "Div a a"])
def test_a_secret_nan_is_seen(secret, partial):
    nodes = chain(f"a = Mul x w; b = {partial}; c = Neg b; n = IsNaN c; y = Where n w c")
    secret.agrees(make_model(nodes, EDGES, ["n", "y"], WEIGHTS), EDGES)


@pytest.mark.parametrize("method", ["yeo-johnson", "box-cox"])
def test_a_power_transform_after_an_imputer(secret, method):
    x, _, target = estimators.numbers()
    x = np.round(x) + (1 if method == "box-cox" else -4)
    x[::7, 2] = np.nan
    steps = SimpleImputer(), preprocessing.PowerTransformer(method), Ridge()
    secret.agrees(*exported(make_pipeline(*steps), x, target)[:2])


def test_zeros_reach_a_forest_as_missing(secret):
    x, label, _ = estimators.numbers()
    steps = ReplaceTransformer(), SimpleImputer(), RandomForestClassifier(3, random_state=0)
    printed = secret.agrees(*exported(make_pipeline(*steps), np.round(x / 4), label)[:2])
    assert "either branch" not in printed
