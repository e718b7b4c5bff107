"""Strings and other categories: what is computed of them, and what the graph shows."""

import json
import re
import sys
from pathlib import Path

import estimators
import numpy as np
import onnx
import polars as pl
import pymoose as pm
import pytest
from estimators import ASKED, NUMBERS, OPSETS, TEXTS, booster, customers, exported, one_hot
from onnx import helper
from onnx_tools import assert_close, make_model, reference
from sklearn import compose, impute, preprocessing
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

sys.path.append(str(Path(__file__).parents[1] / "serve"))
from servers import SERVERS, Cluster

pytestmark = pytest.mark.filterwarnings("ignore")
LASTS = {
    "forest": lambda: RandomForestClassifier(3, max_depth=2, random_state=0),
    "linear": LogisticRegression,
}


def pipeline(encoder, last, frame=None):
    rows, target = customers()
    steps = make_pipeline(estimators.prepared(encoder, preprocessing.StandardScaler()), last)
    labels = np.where(target > 0, "stays", "geht früher")
    return exported(steps, rows if frame is None else frame, labels, target_opset=OPSETS)[:2]


def ml(op, inputs, **attributes):
    node = helper.make_node(op, ["x"], ["y"], domain="ai.onnx.ml", **attributes)
    return make_model([node], inputs, ["y"], ml=4), inputs


@pytest.mark.parametrize("encoder", [one_hot, estimators.ordinal, estimators.filled_texts])
def test_a_linear_model_takes_strings_and_gives_its_own_labels(secret, encoder):
    model, inputs = pipeline(encoder(), LogisticRegression())
    inputs["city"][:3, 0] = "", "OSLO", "Oslo "
    secret.agrees(model, inputs)
    assert set(secret.result("output_label")) == {"stays", "geht früher"}


@pytest.mark.parametrize("last", LASTS)
@pytest.mark.parametrize("encoder", [one_hot, estimators.ordinal])
def test_the_graph_tells_no_vocabulary_and_no_columns(secret, encoder, last):
    frame, target = customers()
    frame["plan"] = np.resize(frame["city"].unique(), len(frame)) + "!"
    graphs = []
    for texts, scaled in (TEXTS, ["age", "score"]), (TEXTS[::-1], ["score", "income"]):
        rest = [name for name in NUMBERS if name not in scaled]
        parts = (encoder(), texts), (preprocessing.StandardScaler(), scaled), ("passthrough", rest)
        steps = compose.make_column_transformer(*parts, sparse_threshold=0)
        case = exported(make_pipeline(steps, LASTS[last]()), frame, target > 0, target_opset=OPSETS)
        # In floats a linear model has no bounds, so those of the vocabulary are compared too.
        secret.agrees(*case[:2], "--floats")
        graphs.append([op | {"bound": 0} if last == "forest" else op for op in secret.ops()])
        frame = frame.assign(city=frame["city"] + " 2")
        files = [secret.out / "graph.json", secret.out / "bob/model.safetensors"]
        assert not any(b"Oslo" in file.read_bytes() for file in files)
    assert graphs[0] == graphs[1]


def test_an_unknown_string_fails_the_run_unless_it_is_ignored(secret):
    model, inputs = pipeline(preprocessing.OneHotEncoder(), LogisticRegression())
    secret.agrees(model, inputs)
    inputs["plan"][4] = "gold"
    assert "not among those of the encoder" in secret.start(inputs, check=False).stderr


@pytest.mark.parametrize("file", ["rows.csv", "rows.parquet"])
def test_a_table_is_read_as_it_is(secret, file):
    frame, target = customers(missing=True)
    frame = frame.rename(columns={"age": "age in years"}).astype({"age in years": int})
    steps = compose.make_column_transformer(
        (one_hot(), TEXTS), remainder="passthrough", sparse_threshold=0
    )
    steps = make_pipeline(steps, booster("XGBoost", "Classifier"))
    model, inputs, _ = exported(steps, frame, np.int64(target > 0), target_opset=OPSETS)
    inputs["age_in_years"] = inputs.pop("age in years")
    rows, sample = frame[ASKED].iloc[:, ::-1].assign(note="unread"), secret.folder / file
    getattr(rows, f"to_{sample.suffix[1:]}")(sample, index=False)
    options = ["--table", file, "--columns", "age in years"]
    assert "on the sample" in secret.load(model, *options, "--sample", sample).stdout
    sample.rename(secret.out / "alice" / file)
    secret.start({})
    for name, expected in reference(model, inputs).items():
        assert_close(secret.result(name), expected)


def test_a_missing_string_may_be_a_category(secret):
    frame = customers()[0]
    frame.loc[1::4, "city"] = np.nan
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    model, inputs = pipeline(encoder, LogisticRegression(), frame)
    assert "write it out" in secret.load(model, "--table", "rows.csv").stdout
    frame[ASKED].to_csv(secret.out / "alice/rows.csv", index=False, na_rep="nan")
    secret.start({})
    for name, expected in reference(model, inputs).items():
        assert_close(secret.result(name), expected)
    for spelling in "NA", "#N/A", "NaN":
        frame[ASKED].to_csv(secret.out / "alice/rows.csv", index=False, na_rep=spelling)
        assert "write nan" in secret.moose("run", secret.out, check=False).stderr


def test_a_table_must_have_the_inputs_as_columns(secret):
    model, _ = pipeline(one_hot(), LogisticRegression())
    assert "name a CSV" in secret.refusal(model, "--table", "rows.npy")
    assert 'column "cty"' in secret.refusal(model, "--table", "rows.csv", "--columns", "cty")
    matrix = estimators.ESTIMATORS["Ridge"]().model
    assert "see --columns" in secret.refusal(matrix, "--table", "rows.csv")


def test_a_dataframe_goes_to_servers_as_it_is(moose, tmp_path):
    frame = customers()[0]
    model, inputs = pipeline(one_hot(), LASTS["forest"]())
    onnx.save(model, tmp_path / "model.onnx")
    expected = reference(model, inputs)
    rows = frame[ASKED].iloc[:, ::-1].astype({"plan": "category", "age": int})
    with Cluster(moose, tmp_path) as cluster:
        for name, options in ("arrays", []), ("table", ["--table", "rows.csv"]):
            options += ["--parties", ",".join(SERVERS)]
            moose("import", "model.onnx", "-o", name, *options, cwd=tmp_path)

        cluster.serve(graphs=["arrays/graph.json", "table/graph.json"])
        with pm.Client("alice", tmp_path / "cluster.toml") as client:
            arrays, table = (tmp_path / name / "graph.json" for name in ("arrays", "table"))
            polars = pl.from_pandas(rows)
            for graph, given in (arrays, rows), (arrays, polars), (arrays, inputs), (table, rows):
                results = client.run(graph, given)
                for name, value in expected.items():
                    assert_close(results[name], value)
            one = client.run(arrays, rows.iloc[0].to_dict())
            assert one["output_label"].tolist() == [expected["output_label"][0]]
            with pytest.raises(pm.MooseError, match="`city` is missing"):
                client.run(arrays, rows.drop(columns="city"))
            with pytest.raises(pm.MooseError, match=r"`city`: .* strings, but holds 3"):
                client.run(arrays, rows.assign(city=3))


def test_a_computation_takes_strings_and_gives_labels():
    alice, bob, carol = hosts = [pm.host_placement(name) for name in ("alice", "bob", "carol")]
    source, inputs = pipeline(one_hot(), LASTS["forest"]())
    model, expected = pm.from_onnx(source, bob), reference(source, inputs)
    text, number = (pm.Argument(alice, kind, shape=(-1, 1)) for kind in (str, pm.float32))

    @pm.computation
    def predict(age: number, city: text, income: number, plan: text, score: number):
        with pm.replicated_placement("secret", hosts):
            label, _ = model(age, city, income, plan, score)
            stay = (label == model.classes["output_label"].index("stays")).sum()
        return pm.output("label", label, alice), pm.output("stay", stay, carol)

    results = pm.LocalMooseRuntime(hosts).evaluate_computation(predict, customers()[0][ASKED])
    assert_close(results["label"], expected["output_label"])
    assert results["stay"] == (expected["output_label"] == "stays").sum()


def test_the_hash_of_a_string_never_changes():
    """Imported models hold the hashes of their vocabularies."""
    alice = pm.host_placement("alice")

    @pm.computation
    def hashed(x: pm.Argument(alice, str)):
        return pm.output("y", pm.text_hash(x, alice), alice)

    found = pm.LocalMooseRuntime([alice]).evaluate_computation(hashed, {"x": ["", "東京"]})
    assert found["y"].tolist() == [8857677099636676845, -480969394442351353]


KEYS = {
    "strings": (["a", "", "é"], np.array([["é", "b"], ["", "a"]], object)),
    "int64s": ([2**60, -3, 0], np.int64([[0, 2**60 + 1], [2**60, -3]])),
    "floats": ([0.1, np.nan, -2.0], np.float32([[np.nan, 0.1], [np.inf, -2]])),
}
VALUES = {"strings": ["x", "yy", "x"], "int64s": [7, -(2**62), 2**62], "floats": [1e-3, -4.5, 9e6]}


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("keys", KEYS)
def test_a_label_encoder_maps_any_type_to_any(secret, keys, values):
    listed = {f"keys_{keys}": KEYS[keys][0], f"values_{values}": VALUES[values]}
    secret.agrees(*ml("LabelEncoder", {"x": KEYS[keys][1]}, **listed))


def test_a_string_that_comes_back_does_not_say_which_key_or_branch_gave_it(secret):
    def labels():
        ops = json.loads(next(secret.folder.rglob("graph.json")).read_text())["ops"]
        return [op["labels"] for op in ops if op["op"] == "label"]

    listed = {"keys_strings": ["a", "b", "c"], "values_strings": ["z", "y", "z"]}
    x = np.array(["c", "b", "a", "d"], object)
    secret.agrees(*ml("LabelEncoder", {"x": x}, **listed, default_string="y"))
    assert labels() == [["y", "z"]]

    inputs, names = {"i": np.int64([2, 0, 1])}, {"names": np.array(["z", "y", "z"], object)}
    secret.agrees(
        make_model([helper.make_node("Gather", ["names", "i"], ["y"])], inputs, ["y"], names),
        inputs,
    )
    assert labels() == [["y", "z"]]


@pytest.mark.parametrize("x", [np.array(["b", "c", "a"], object), np.int64([5, 9, 0])])
def test_a_category_mapper_goes_either_way(secret, x):
    secret.agrees(*ml("CategoryMapper", {"x": x}, cats_strings=["a", "b"], cats_int64s=[9, 5]))


def test_what_cannot_be_done_with_strings_is_refused_with_advice(secret):
    inputs = {"x": np.array([["a"]], object)}
    twice = ml("LabelEncoder", inputs, keys_strings=["a", "a"], values_int64s=[1, 2])[0]
    assert "listed twice" in secret.refusal(twice)
    for op, attributes, advice in ("Identity", {}, "an encoder"), ("Cast", {"to": 1}, "before the"):
        node = helper.make_node(op, ["x"], ["y"], **attributes)
        assert advice in secret.refusal(make_model([node], inputs, ["y"]))


@pytest.mark.parametrize("after", ["booster", "imputer"])
def test_an_unknown_category_may_become_nan(secret, after):
    encoder = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    lasts = {
        "booster": [booster("XGBoost", "Classifier")],
        "imputer": [impute.SimpleImputer(), LogisticRegression()],
    }
    frame, target = customers(missing=True)
    frame.loc[80:, "city"] = "never seen"
    steps = make_pipeline(estimators.prepared(encoder), *lasts[after])
    secret.agrees(*exported(steps, frame, np.int64(target > 0), target_opset=OPSETS)[:2])


def test_an_older_label_encoder_gives_nan_its_default(secret):
    model, inputs = ml(
        "LabelEncoder",
        {"x": KEYS["floats"][1]},
        keys_floats=KEYS["floats"][0],
        values_int64s=[4, 5, 6],
    )
    model.opset_import[1].version = 3
    secret.agrees(model, inputs)


@pytest.mark.parametrize("settings", [{"drop": "first"}, {"max_categories": 3}])
def test_dropped_categories_and_bins_leave_a_booster_exact(secret, settings):
    frame, target = customers()
    bins = preprocessing.KBinsDiscretizer(encode="ordinal")
    steps = estimators.prepared(preprocessing.OneHotEncoder(**settings), bins)
    steps = make_pipeline(steps, booster("XGBoost", "Regressor"))
    printed = secret.agrees(*exported(steps, frame, target, target_opset=OPSETS)[:2])
    assert "either branch" not in printed


def test_training_rows_meet_xgboosts_thresholds_after_a_projection(secret):
    frame, target = customers()
    steps = estimators.prepared(one_hot(), preprocessing.StandardScaler())
    steps = make_pipeline(steps, PCA(4), booster("XGBoost", "Regressor"))
    model, inputs, _ = exported(steps, frame, target, target_opset=OPSETS)
    secret.load(model)
    secret.start(inputs)
    assert_close(secret.result("variable")[:, 0], steps.predict(frame[ASKED]))


def test_the_leaves_and_paths_of_trees(secret):
    x, label, _ = estimators.numbers()
    options = {"decision_leaf": True, "decision_path": True, "zipmap": False}
    secret.agrees(*exported(LASTS["forest"](), x, label, options=options)[:2])


def test_several_outputs_have_their_own_labels(secret):
    x, label, _ = estimators.numbers()
    y = np.c_[np.array(["a", "b", "c"])[label // 10], np.where(x[:, 0] > 2, "high", "low")]
    secret.agrees(*exported(MultiOutputClassifier(LogisticRegression()), x, y)[:2])


def test_the_classes_of_training_rows_stay_secret(secret):
    x, label, _ = estimators.numbers()
    graphs = []
    for y in label, label[::-1]:
        secret.agrees(*exported(KNeighborsClassifier(), x, y)[:2])
        graphs.append([op | {"name": "", "inputs": []} for op in secret.ops()])
    assert graphs[0] == graphs[1]


@pytest.mark.parametrize(("library", "depth"), [("XGBoost", 4), ("LightGBM", 8)])
def test_splits_on_sets_cost_in_proportion_to_the_model(secret, library, depth):
    model, inputs, _ = estimators.native(library, cities=40, rows=2000, max_depth=depth)
    inputs["X"][:8, 1] = [np.nan, -1, 40, 2.5, 1e9, np.inf, -0.0, np.nan]
    inputs["X"][7:9, 3] = np.nan
    printed = secret.agrees(model, inputs)
    assert int(re.findall(r"the (\d+) weights", printed)[0]) < model.ByteSize()


def test_a_tree_with_one_test_for_each_level_makes_each_once(secret):
    model, inputs, _ = estimators.catboost_model("Regressor", trees=20)
    weights = int(re.findall(r"the (\d+) weights", secret.agrees(model, inputs))[0])
    assert weights < 20 * (64 + 6 * 25) + 100
