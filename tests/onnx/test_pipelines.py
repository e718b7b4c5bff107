"""Steps before a model: what they keep secret, and how they carry NaN."""

import re

import numpy as np
import pytest
from onnx import helper
from onnx_tools import make_model
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, MinMaxScaler, OneHotEncoder, StandardScaler

pytestmark = pytest.mark.filterwarnings("ignore")
SHOWN = "which columns some steps pick"


def data(seed=0, missing=False):
    """Column 0 is a category, and the class follows from all six."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, 6))
    y = np.digitize(x.sum(1), [-1, 1])
    x[:, 0] = np.array([3, 17, 42])[np.digitize(x[:, 0], [-0.5, 0.5])]
    if missing:
        x[:, 1:][rng.random((150, 5)) < 0.2] = np.nan
    return x.astype(np.float32), y


def forest():
    return RandomForestClassifier(4, max_depth=2, random_state=0)


def exported(steps, x, y):
    return to_onnx(make_pipeline(*steps).fit(x, y), x[:1]), {"X": x}


def columns(*parts, **settings):
    return make_column_transformer(*parts, sparse_threshold=0, **settings)


def encoded():
    return columns((OneHotEncoder(), [0]), remainder="passthrough")


WITH_MISSING = {
    "scaler_imputer": lambda: [StandardScaler(), SimpleImputer()],
    "min_max_imputer": lambda: [MinMaxScaler(), SimpleImputer(strategy="median")],
    "encoder_imputer": lambda: [encoded(), StandardScaler(), SimpleImputer()],
    "picked_scaler_imputer": lambda: [columns((StandardScaler(), [4, 1, 2])), SimpleImputer()],
    "imputer_beside_scaler": lambda: [columns((SimpleImputer(), [1, 2]), (StandardScaler(), [0]))],
    "imputer_encoder": lambda: [columns((make_pipeline(SimpleImputer(), OneHotEncoder()), [0]))],
}


@pytest.mark.parametrize("last", [forest, LogisticRegression])
@pytest.mark.parametrize("kind", WITH_MISSING)
def test_missing_values_reach_an_imputer(secret, kind, last):
    printed = secret.agrees(*exported([*WITH_MISSING[kind](), last()], *data(missing=True)))
    assert "either branch" not in printed
    assert "NaN" not in printed


def test_missing_values_pass_beside_an_encoder(secret):
    x, y = data(missing=True)
    deep = RandomForestClassifier(3, random_state=0)
    printed = secret.agrees(*exported([encoded(), deep], x, y))
    assert "either branch" not in printed


PICKS = {
    "best": lambda _: [SelectKBest(k=3)],
    "scaled_best": lambda _: [StandardScaler(), SelectKBest(k=3)],
    "best_scaled": lambda _: [SelectKBest(k=3), MinMaxScaler()],
    "listed": lambda at: [columns((StandardScaler(), [at, 3]), ("passthrough", [5 - at]))],
    "imputed": lambda at: [columns((SimpleImputer(), [at, 3]))],
    "encoded": lambda at: [columns((OneHotEncoder(), [at]), remainder="passthrough")],
    "encoded_best": lambda at: [
        columns((OneHotEncoder(), [at]), remainder="passthrough"),
        SelectKBest(k=4),
    ],
    "binarised": lambda at: [columns((Binarizer(threshold=0.3 + at / 10), [at + 1, 3]))],
    "all_binarised": lambda at: [Binarizer(threshold=0.3 + at / 10)],
}


def without_bounds(ops):
    return [{field: value for field, value in op.items() if field != "bound"} for op in ops]


@pytest.mark.parametrize("last", [forest, LogisticRegression])
@pytest.mark.parametrize("kind", PICKS)
def test_the_graph_does_not_tell_columns_categories_or_thresholds(secret, kind, last):
    graphs = []
    for at in range(2):
        x, y = data(seed=at)
        x[:, 0] += at
        printed = secret.agrees(*exported([*PICKS[kind](at), last()], np.roll(x, at, 1), y))
        assert SHOWN not in printed
        assert "either branch" not in printed
        graphs.append(without_bounds(secret.ops()))
    assert graphs[0] == graphs[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_columns_among_many_are_picked_once(secret, dtype):
    x, y = data()
    x = np.hstack([np.random.default_rng(1).normal(size=(150, 994)), x]).astype(dtype)
    deep = RandomForestClassifier(4, random_state=0)
    printed = secret.agrees(*exported([SelectKBest(k=5), deep], x, y))
    assert SHOWN not in printed
    assert int(re.findall(r"the (\d+) weights", printed)[0]) < 50_000


def test_columns_picked_after_a_secret_step_stay_secret(secret):
    assert SHOWN not in secret.agrees(*exported([PCA(5), SelectKBest(k=2), forest()], *data()))


def test_columns_that_nothing_reads_may_hold_anything(secret):
    x, y = data()
    model, _ = exported([columns((StandardScaler(), [1, 4])), LogisticRegression()], x, y)
    x[:, [0, 2, 3]] = np.nan, np.inf, 3e38
    secret.agrees(model, {"X": x})
    x[7, 4] = np.nan
    assert "no step fills it" in secret.start({"X": x}, check=False).stderr


def test_an_unknown_category_fails_the_run_unless_it_is_ignored(secret):
    x, y = data()
    strange = {"X": np.where(x == 17, 18, x)}
    secret.load(exported([encoded(), forest()], x, y)[0])
    assert "not among those of the encoder" in secret.start(strange, check=False).stderr
    lenient = columns((OneHotEncoder(handle_unknown="ignore"), [0]), remainder="passthrough")
    secret.agrees(exported([lenient, LogisticRegression()], x, y)[0], strange)


def test_the_categories_of_integers_are_weights(secret):
    inputs = {"x": np.int64([[31337], [-5], [2**60 + 1], [2**60]])}
    settings = {"domain": "ai.onnx.ml", "cats_int64s": [-5, 31337, 2**60]}
    model = make_model([helper.make_node("OneHotEncoder", ["x"], ["y"], **settings)], inputs, ["y"])
    secret.agrees(model, inputs)
    assert "31337" not in str(secret.ops())


@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
@pytest.mark.parametrize("order", [["x", "w"], ["w", "x"]])
def test_an_input_is_compared_with_a_weight_exactly(secret, op, order):
    w = np.float32([0, 1e-30, -0.1, 3e38])
    rows = [w, -w, np.nextafter(w, np.inf), np.nextafter(w, -np.inf), w * np.nan, w + np.inf]
    inputs = {"x": np.float32(rows)}
    secret.agrees(make_model([helper.make_node(op, order, ["y"])], inputs, ["y"], {"w": w}), inputs)


@pytest.mark.parametrize("last", [forest, LogisticRegression])
@pytest.mark.parametrize("highest", [7, 11])
def test_a_scaled_feature_that_lands_on_a_binarizers_threshold(secret, highest, last):
    x = np.random.default_rng(0).integers(1, highest + 1, (300, 4)).astype(np.float32)
    y = (x[:, :2] > (1 + highest) / 2).sum(1)
    printed = secret.agrees(*exported([MinMaxScaler(), Binarizer(threshold=0.5), last()], x, y))
    assert "either" not in printed


def test_a_binarizer_tells_the_tiniest_values_from_zero(secret):
    x = np.array([[0, 1e-30], [1e-12, 0], [-1e-20, 3], [0, 0]] * 5, np.float32)
    secret.agrees(*exported([Binarizer(), LogisticRegression()], x, x[:, 0] > 0))


@pytest.mark.parametrize("numbers", [StandardScaler(), "passthrough"])
def test_several_encoded_columns_leave_a_forest_exact_and_its_columns_secret(secret, numbers):
    rng = np.random.default_rng(0)
    x, later = (
        np.c_[rng.integers(18, 90, (rows, 4)), rng.integers(0, 3, (rows, 2))].astype(np.float32)
        for rows in (200, 1000)
    )
    steps = columns((numbers, [0, 2, 3]), (OneHotEncoder(), [4, 5]))
    deep = RandomForestClassifier(3, random_state=0)
    model, _ = exported([steps, deep], x, rng.integers(0, 2, 200))
    printed = secret.agrees(model, {"X": later})
    assert "either" not in printed and SHOWN not in printed
    assert [0, 2, 3] not in [op.get("value") for op in secret.ops()]


def test_a_position_among_any_number_of_tokens_is_no_column(secret):
    inputs = {"x": helper.make_tensor_type_proto(1, ["batch", "tokens"])}
    node = helper.make_node("Gather", ["x", "last"], ["y"], axis=1)
    model = make_model([node], inputs, ["y"], {"last": np.int64([-1])})
    secret.agrees(model, {"x": data()[0]})
