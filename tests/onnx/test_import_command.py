"""The flags of `moose import`, what it prints, and the files that it refuses."""

import json
import re

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx.helper import make_node as node
from onnx_tools import assert_close, make_model, reference

RNG = np.random.default_rng(0)
X = {"in/put:0": RNG.normal(size=(5, 16)).astype(np.float32)}
WEIGHTS = {"w": RNG.normal(size=(16, 3)).astype(np.float32), "g": np.ones(16, np.float32)}


def network(weights=WEIGHTS):
    nodes = [
        node("LayerNormalization", [*X, "g"], ["n"]),
        node("MatMul", ["n", "w"], ["logits"]),
        node("Softmax", ["logits"], ["y"]),
    ]
    return make_model(nodes, X, ["y"], weights)


def test_it_prints_the_files_and_the_cost_of_a_query(secret, moose):
    printed = secret.load(network()).stdout
    for words in ["in_put_0.npy", "(batch, 16)", "64 weights, which stay with bob", "power of two"]:
        assert words in printed
    secret.start({name: x[:1] for name, x in X.items()})
    moose("run", secret.out / "graph.json", "--report", secret.folder / "report.json")
    reports = json.loads((secret.folder / "report.json").read_text())
    sent = sum(report["bytes_sent"] for report in reports.values()) / 1e6
    assert sum(map(float, re.findall(r"([\d.]+) MB", printed))) == pytest.approx(sent, abs=0.002)


def test_float64_files_do_for_a_float32_model(secret):
    secret.load(network())
    secret.start({name: x.astype(np.float64) for name, x in X.items()})
    assert_close(secret.result("y"), reference(network(), X)["y"], 2e-3)


def test_an_input_is_declared_as_the_model_gives_it(secret):
    secret.load(network(), "--parties", "bob,carol,dave")
    [load] = [op for op in secret.ops() if op["op"] == "load" and op["on"] == "alice"]
    assert (load["dtype"], load["shape"]) == ("float32", [-1, 16])


NAMES = [f"f{at}" for at in range(16)]


@pytest.mark.parametrize("source", ["option", ", ".join(NAMES), json.dumps(NAMES)])
def test_a_table_is_matched_with_the_features_by_name(secret, source):
    model, options = network(), ["--columns", ",".join(NAMES)] if source == "option" else []
    onnx.helper.set_model_props(model, {"feature_names": source})
    secret.agrees(model, X, *options, tolerance=2e-3)
    table = pd.DataFrame(*X.values(), columns=NAMES)
    graph = secret.out / "graph.json"
    graph.write_text(graph.read_text().replace("in_put_0.npy", "rows.csv"))
    table[NAMES[::-1]].to_csv(secret.out / "alice/rows.csv", index=False)
    secret.start({})
    assert_close(secret.result("y"), reference(model, X)["y"], 2e-3)
    table.drop(columns="f3").to_csv(secret.out / "alice/rows.csv", index=False)
    assert "f3" in secret.start({}, check=False).stderr


def test_names_that_do_not_fit_the_input(secret):
    assert "16 columns, not 2" in secret.refusal(network(), "--columns", "a,b")
    assert 'called "a"' in secret.refusal(network(), "--columns", ",".join("a" * 16))


def test_roles(secret):
    roles = ["--data-owner=clinic", "--model-owner=vendor", "--receiver=doctor", "--parties=a,b,c"]
    secret.load(network(), *roles)
    secret.start(X, owner="clinic")
    assert_close(secret.result("y", "doctor"), reference(network(), X)["y"], 2e-3)
    assert (secret.out / "vendor/model.safetensors").exists()


def test_label_only(secret):
    secret.load(network(), "--label-only", "--parties", "bob,carol,dave")
    secret.start(X)
    assert_close(secret.result("label"), reference(network(), X)["y"].argmax(1))
    assert secret.op_names().count("save") == 1


def test_large_public_weights_stay_in_a_file(secret):
    inputs = {"x": RNG.normal(size=(2, 1100)).astype(np.float32)}
    weights = {"w": RNG.normal(size=(1100, 1000)).astype(np.float32)}
    model = make_model([node("MatMul", ["x", "w"], ["y"])], inputs, ["y"], weights)
    secret.agrees(model, inputs, "--public-weights")
    assert (secret.out / "graph.json").stat().st_size < 10_000


def test_the_type_follows_the_weights_unless_it_is_given(secret):
    assert "fixed(12, 16)" in secret.load(network()).stdout
    assert "stay floats" in secret.load(network(WEIGHTS | {"w": WEIGHTS["w"] / 1e4})).stdout
    assert "fixed(20, 24)" in secret.load(network(), "--fixed", "20,24").stdout
    assert "stay floats" in secret.load(network(), "--floats").stdout
    graph = json.loads((secret.out / "graph.json").read_text())
    assert graph["moose"] == 2 and "fixed" not in graph


@pytest.mark.parametrize(
    ("scale", "chosen"), [(1, "fixed(12, 16)"), (1e5, "fixed(32, 28)"), (1e12, "stay floats")]
)
def test_a_sample_confirms_or_widens_the_type(secret, scale, chosen):
    inputs = {name: x * np.float32(scale) for name, x in X.items()}
    np.save(secret.folder / "in_put_0.npy", *inputs.values())
    assert chosen in secret.agrees(network(), inputs, "--sample", secret.folder, tolerance=2e-3)


@pytest.mark.parametrize(
    ("last", "unit", "chosen"),
    [
        ("Sigmoid", 1, "fixed(32, 28)"),
        ("Softmax", 1e4, "fixed(32, 28)"),
        ("Sigmoid", 1e9, "stay floats"),
        ("Sigmoid", 1e-6, "stay floats"),
        ("Identity", 1, "stay floats"),
    ],
)
def test_a_classifier_runs_in_floats_if_one_feature_is_in_odd_units(secret, last, unit, chosen):
    units = np.float32([unit, *[1] * 15])
    inputs = {name: x * units for name, x in X.items()}
    weights = {"w": WEIGHTS["w"] / units[:, None], "b": np.float32([0.5, -1, 2])}
    nodes = [node("Gemm", [*X, "w", "b"], ["s"]), node(last, ["s"], ["y"])]
    assert chosen in secret.agrees(make_model(nodes, X, ["y"], weights), inputs, tolerance=2e-6)


def test_a_sample_refutes_a_type_that_is_too_coarse(secret):
    np.save(secret.folder / "in_put_0.npy", *X.values())
    options = ["--sample", secret.folder, "--fixed", "12,10", "--tolerance", "1e-5"]
    assert "fixed(12, 10): the largest error" in secret.refusal(network(), *options)


def test_every_unsupported_node_is_listed(secret):
    nodes = [
        node("Unique", [*X], ["a"], name="first"),
        node("Relu", ["a"], ["b"], name="fine"),
        node("Unique", ["b"], ["c"], name="second\x1b[2J"),
        node("Relu", ["c"], ["d"], name="odd", leak=0.1),
        node("Relu", ["d"], ["y"], name="foreign", domain="com.example"),
    ]
    message = secret.refusal(make_model(nodes, X, ["y"]))
    for words in ["4 of", '"first", "second', '"odd": attribute "leak"', "com.example"]:
        assert words in message
    assert "fine" not in message and "\x1b" not in message


@pytest.mark.parametrize(
    ("op", "domain", "advice"),
    [
        ("NonMaxSuppression", "", "use --outputs to stop before it"),
        ("SkipLayerNormalization", "com.microsoft", "before onnxruntime's optimiser"),
        ("RandomNormalLike", "", "model.eval()"),
        ("Unsqueeze", "", "check it with onnx.checker"),
    ],
)
def test_a_refusal_says_what_to_do(secret, op, domain, advice):
    model = make_model([node(op, [*X], ["y"], domain=domain)], X, ["y"])
    assert advice in secret.refusal(model)


def test_only_the_chosen_outputs_need_support(secret):
    model = make_model([node("Unique", [*X], ["a"]), node("Relu", [*X], ["b"])], X, ["a", "b"])
    assert "no output" in secret.refusal(model, "--outputs", "c")
    secret.load(model, "--outputs", "b")


def test_a_later_opset_is_refused(secret):
    assert "opset 99" in secret.refusal(make_model([node("Relu", [*X], ["y"])], X, ["y"], opset=99))


def test_an_output_never_replaces_an_input(secret):
    model = make_model([node("Relu", [*X], ["in_put_0"])], X, ["in_put_0"])
    assert "share the file" in secret.refusal(model)


def with_external_data(folder, **changes):
    folder.mkdir()
    path = folder / "model.onnx"
    options = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}
    onnx.save(network(), path, **options)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = changes.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_found_from_another_folder(secret):
    secret.load(with_external_data(secret.folder / "elsewhere"))
    secret.check(network(), X, 2e-3)


def test_external_data_may_be_linked_as_a_model_hub_links_it(secret):
    blobs = with_external_data(secret.folder / "blobs").parent
    (secret.folder / "snapshot").mkdir()
    for file in blobs.iterdir():
        (secret.folder / "snapshot" / file.name).symlink_to(file)
    secret.load(secret.folder / "snapshot/model.onnx")


@pytest.mark.parametrize("location", ["../private", "{folder}/private", "link"])
def test_external_data_cannot_leave_the_folder(secret, location):
    (secret.folder / "private").write_bytes(bytes(4096))
    path = with_external_data(
        secret.folder / "model", location=location.format(folder=secret.folder)
    )
    (path.parent / "link").symlink_to(secret.folder / "private")
    assert "leaves the model's folder" in secret.refusal(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"location": "absent"}, "absent"),
        ({"offset": str(2**64 - 1)}, "cut short"),
        ({"offset": "-1"}, "not a number"),
        ({"length": "7"}, "7 bytes"),
    ],
)
def test_bad_external_data(secret, changes, words):
    assert words in secret.refusal(with_external_data(secret.folder / "model", **changes))


def test_huge_constants_are_refused(secret):
    nodes = [node("ConstantOfShape", ["shape"], ["c"]), node("Add", [*X, "c"], ["y"])]
    assert "grow past" in secret.refusal(make_model(nodes, X, ["y"], {"shape": [10**8, 1, 16]}))
    model = network()
    model.graph.initializer[0].dims[0] = 10**8
    assert "does not match its type" in secret.refusal(model)


def test_a_weight_that_is_nan_is_refused(secret):
    assert "NaN" in secret.refusal(network(WEIGHTS | {"w": WEIGHTS["w"] * np.nan}))


def test_damaged_files_import_or_get_an_error(secret):
    whole, path, rng = (
        network().SerializeToString(),
        secret.folder / "m.onnx",
        np.random.default_rng(1),
    )
    for content in [b"", b"PK\x03\x04", whole[: len(whole) // 2]]:
        path.write_bytes(content)
        assert "not an ONNX model" in secret.refusal(path)
    for _ in range(100):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole))] = rng.integers(256)
        path.write_bytes(damaged)
        assert secret.load(path, check=False).returncode in (0, 1)


def test_other_commands_take_the_folder_and_say_how_to_use_a_model(secret, moose):
    inputs = {"x": np.float32([[-1, 2]])}
    secret.load(make_model([node("Relu", ["x"], ["y"])], inputs, ["y"]))
    np.save(secret.out / "alice/x.npy", inputs["x"])
    moose("run", secret.out)
    assert secret.result("y").tolist() == [[0, 2]]
    assert "relu" in moose("inspect", secret.out).stdout
    for command in "run", "inspect", "check":
        assert "moose import" in moose(command, secret.folder / "model.onnx", check=False).stderr


def test_one_file_is_no_sample_of_several_inputs(secret):
    inputs = {"a": np.float32([[1]]), "b": np.float32([[2]])}
    model = make_model([node("Add", ["a", "b"], ["y"])], inputs, ["y"])
    np.save(secret.folder / "a.npy", inputs["a"])
    assert "holds a.npy and b.npy" in secret.refusal(model, "--sample", secret.folder / "a.npy")
