"""Masks in the spellings that exporters give them, wherever they flow."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_tools import assert_close, chain, make_model, normal, reference, typed

F = np.float32
NARROW = 5e-3
CONSTANTS = {
    "one": F(1),
    "zero": F(0),
    "two": F(2),
    "nought": np.int64(0),
    "axis": np.int64([1]),
    "last": np.int64([-1]),
    "three": np.int64([3]),
    "rows": np.int64([-1, 6]),
    "lowest": np.finfo(F).min,
    "highest": np.finfo(F).max,
    "bert": F(-1e4),
    "billion": F(1e9),
    "endless": F(-np.inf),
    "causal": np.tri(6, dtype=bool),
    "biased": np.where(np.tri(6), normal(6, 6), -np.inf).astype(F),
}
ATTRIBUTES = {
    "f": {"to": TensorProto.FLOAT},
    "b": {"to": TensorProto.BOOL},
    "half": {"to": TensorProto.FLOAT16},
    "turned": {"perm": [1, 0, 2]},
    "both": {"axis": 2},
    "top": {"axes": [-1]},
    "at": {"axis": -1},
}
PADDED = np.int64([[1, 1, 1, 0, 0, 0], [1, 0, 1, 1, 1, 0]])
HIDDEN = np.broadcast_to(PADDED[:, None] == 0, (2, 6, 6))
MASKS = {
    "lowest": "f = Cast row; t = Sub one f; m = Mul t lowest; s = Add x m",
    "bert": "f = Cast row; t = Sub one f; m = Mul t bert; s = Add m x",
    "filled": "f = Cast row; t = Sub one f; b = Cast t; m = Where b lowest t; s = Add x m",
    "endless": "b = Cast row; m = Where b zero endless; s = Add x m",
    "zeroed": "f = Cast row; t = Sub one f; m = Mul lowest t; k = Mul f x; s = Add k m",
    "replaced": "h = Equal row nought; s = Where h lowest x",
    "subtracted": "f = Cast row; t = Sub one f; m = Mul t billion; s = Sub x m",
    "less_one": "f = Cast row; t = Sub f one; m = Mul t billion; s = Add x m",
    "causal": "f = Cast row; t = Sub one f; m = Mul t lowest; c = Where causal x lowest;"
    "s = Add c m",
    "biased": "h = Equal row nought; c = Add x biased; s = Where h endless c",
    "limited": "f = Cast row; t = Sub one f; m = Mul t lowest; c = Add x m; s = Max c lowest",
}


def masked(text, mask=PADDED, outputs=("y",)):
    nodes = chain(f"row = Unsqueeze mask axis; {text}", **ATTRIBUTES)
    inputs = {"x": normal(2, 6, 6), "mask": mask.copy()}
    return make_model(nodes, inputs, outputs, CONSTANTS), inputs


@pytest.mark.parametrize("kind", MASKS)
def test_masked_positions_get_no_weight_whatever_their_scores(secret, kind):
    model, inputs = masked(f"{MASKS[kind]}; y = Softmax s")
    inputs["x"][HIDDEN] = 4000
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=NARROW)
    assert not secret.result("y")[HIDDEN].any()


@pytest.mark.parametrize("kind", ["lowest", "bert", "filled", "replaced", "subtracted"])
def test_a_row_that_is_all_masked_is_as_in_floats(secret, kind):
    model, inputs = masked(f"{MASKS[kind]}; y = Softmax s", PADDED * [[1], [0]])
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=NARROW)


LEFT_PADDED = np.int64([[0, 0, 1, 1, 1, 0], [0, 0, 0, 0, 0, 0]])
PADDING = "f = Cast row; t = Sub one f; m = Mul t {}"
SEVERAL = {
    f"{first} {second}": f"c = Where causal x {first}; {PADDING.format(second)}; s = Add c m"
    for first, second in [
        ("lowest", "lowest"),
        ("bert", "bert"),
        ("lowest", "bert"),
        ("bert", "lowest"),
        ("endless", "lowest"),
    ]
} | {
    "summed": f"{PADDING.format('bert')}; c = Where causal zero bert; a = Add c m; s = Add x a",
    "limited": f"{PADDING.format('lowest')}; c = Where causal x lowest; a = Add c m;"
    "s = Max a lowest",
    "moved": f"{PADDING.format('bert')}; c = Where causal x lowest; a = Add c m; d = Mul a two;"
    "both = Concat d a; s = Reshape both rows",
    "clipped": "b = Cast row; m = Where b zero endless; a = Add x m; s = Clip a lowest",
    "rescored": "h = Equal row nought; c = Where h bert x; s = Add c x",
}


@pytest.mark.parametrize("kind", SEVERAL)
def test_a_row_that_several_masks_hide_goes_to_its_least_hidden_positions(secret, kind):
    model, inputs = masked(f"{SEVERAL[kind]}; p = Softmax s; n = IsNaN p; y = Where n zero p")
    secret.agrees(model, inputs | {"mask": LEFT_PADDED}, "--fixed", "12,16", tolerance=NARROW)


def test_several_masks_of_which_the_model_owner_has_one(secret):
    text = f"b = Cast lower; c = Where b x lowest; {PADDING.format('lowest')}; s = Add c m"
    nodes = chain(f"row = Unsqueeze mask axis; {text}; y = Softmax s", **ATTRIBUTES)
    inputs = {"x": normal(2, 6, 6), "mask": LEFT_PADDED}
    model = make_model(nodes, inputs, ["y"], CONSTANTS | {"lower": np.tri(6, dtype=F)})
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=NARROW)


@pytest.mark.parametrize("use", ["Identity s", "Equal s endless"])
def test_two_masks_overflow_to_minus_infinity(secret, use):
    secret.agrees(*masked(f"{SEVERAL['lowest lowest']}; y = {use}", LEFT_PADDED))


def test_ranking_positions_that_several_masks_hide_fails_the_run(secret):
    model, inputs = masked(f"{SEVERAL['lowest lowest']}; {USES['argmax']}")
    secret.agrees(model, inputs)
    failed = secret.start(inputs | {"mask": LEFT_PADDED}, check=False)
    assert "masks of different sizes" in failed.stderr


def test_a_mask_that_is_not_zeros_and_ones_fails_the_run(secret):
    model, inputs = masked(f"{MASKS['lowest']}; y = Softmax s")
    secret.load(model)
    inputs["mask"][0, 1] = 2
    assert "only zeros and ones" in secret.start(inputs, check=False).stderr
    assert not (secret.out / "alice/y.npy").exists()


USES = {
    "reshaped": "r = Reshape s rows; y = Softmax r",
    "turned": "turned = Transpose s; y = Softmax turned",
    "joined": "both = Concat x s; y = Softmax both",
    "scaled": "d = Div s two; a = Add d x; y = Softmax a",
    "spelt_out": "top = ReduceMax s; d = Sub s top; e = Exp d; n = ReduceSum e last; y = Div e n",
    "unshifted": "e = Exp s; n = ReduceSum e last; y = Div e n",
    "log_softmax": "y = LogSoftmax s",
    "likelihood": "l = LogSoftmax s; g = Gather l nought; y = Exp g",
    "log_sum_exp": "top = ReduceLogSumExp s; y = Add top one",
    "argmax": "at = ArgMax s; y = Identity at",
    "argmin": "n = Neg s; at = ArgMin n; y = Identity at",
    "pooled": "top = ReduceMax s; y = MatMul x top",
    "sigmoid": "y = Sigmoid s",
    "rectified": "y = Relu s",
    "compared": "y = Greater s zero",
    "itself": "y = Identity s",
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", ["endless", "replaced"])
def test_a_mask_flows_to(secret, kind, use):
    model, inputs = masked(f"{MASKS[kind]}; {USES[use]}")
    inputs["x"] -= 5
    inputs["x"][HIDDEN] = 100
    secret.agrees(model, inputs)


@pytest.mark.parametrize("use", ["log_softmax", "argmax", "pooled", "reshaped"])
def test_a_mask_of_ten_thousand_in_the_narrow_ring(secret, use):
    model, inputs = masked(f"{MASKS['bert']}; {USES[use]}")
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=NARROW)


def test_the_top_scores_of_a_masked_row_may_include_the_mask(secret):
    model, inputs = masked(MASKS["endless"], PADDED * [1, 0, 1, 1, 1, 1], ["y", "where"])
    model.graph.node.extend(chain("y = TopK s three"))
    model.graph.node[-1].output.append("where")
    secret.agrees(model, inputs)


def test_a_mask_that_reaches_another_op_fails_only_if_it_hides_something(secret):
    model, inputs = masked(f"{MASKS['endless']}; y = MatMul s x", PADDED | 1)
    secret.agrees(model, inputs)
    assert "cannot skip it" in secret.start(inputs | {"mask": PADDED}, check=False).stderr


SIZES = "size = Shape x; square = Slice size axis three"
TRANSFORMERS = {
    "expanded": f"{SIZES}; h = Equal row nought; wide = Expand h size; s = Where wide lowest x",
    "inverted": f"{SIZES}; wide = Expand row size; f = Cast wide; t = Sub one f; b = Cast t;"
    "m = Where b lowest t; cut = Slice m start far last; s = Add x cut",
    "merged": f"{SIZES}; full = Expand lowest square; upper = Trilu full diagonal;"
    "wide = Expand upper size; f = Cast row; sum = Add wide f; h = Equal sum zero;"
    "m = Where h lowest wide; s = Add x m",
    "booleans": "b = Cast row; kept = And b causal; m = Where kept zero endless; s = Add x m",
}


def attention(kind):
    nodes = chain(
        "row = Unsqueeze mask axis; n = LayerNormalization states gain; keys = Transpose n;"
        f"x = MatMul n keys; {(MASKS | TRANSFORMERS)[kind]}; p = Softmax s; nan = IsNaN p;"
        "q = Where nan zero p; y = MatMul q n",
        keys={"perm": [0, 2, 1]},
        **ATTRIBUTES,
    )
    inputs = {"states": normal(2, 6, 4), "mask": PADDED}
    weights = {"gain": normal(4), "diagonal": np.int64(1), "start": [0], "far": [99]}
    return make_model(nodes, inputs, ["y"], CONSTANTS | weights), inputs


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_attention_with_the_masks_of_the_transformers_library(secret, kind):
    model, inputs = attention(kind)
    assert "fixed(12, 16)" in secret.agrees(model, inputs, tolerance=NARROW)
    secret.check(model, inputs | {"mask": PADDED[:, ::-1] * [[1], [0]]}, NARROW)


@pytest.mark.parametrize("fill", ["endless", "lowest", "bert"])
def test_an_input_that_holds_the_huge_numbers_itself(secret, fill):
    model, inputs = masked(
        "s = Add x row; y = Softmax s", np.where(PADDED, F(0.5), CONSTANTS[fill])
    )
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=NARROW)
    inputs["mask"][1] = CONSTANTS[fill]
    assert "hides a whole row" in secret.start(inputs, check=False).stderr


def test_a_mask_of_sizes_alone(secret):
    nodes = chain(
        "n = Shape x; square = Slice n axis three; full = ConstantOfShape square;"
        "deep = Add full endless; m = Trilu deep diagonal; s = Add x m; y = LogSoftmax s"
    )
    inputs = {"x": typed(1, "batch", "tokens", "tokens")}
    model = make_model(nodes, inputs, ["y"], CONSTANTS | {"diagonal": np.int64(1)})
    secret.load(model)
    for shape in [(1, 1, 1), (2, 5, 5)]:
        secret.check(model, {"x": normal(*shape)})


def test_an_infinite_mask_whose_shape_is_read_as_pytorchs_encoder_does(secret):
    nodes = chain(
        "m = Where hidden endless zero; shape = Shape m; moved = Reshape m shape;"
        "s = Add x moved; y = Softmax s"
    )
    inputs = {"x": normal(3, 5), "hidden": np.arange(15).reshape(3, 5) % 3 == 0}
    secret.agrees(make_model(nodes, inputs, ["y"], CONSTANTS), inputs)


@pytest.mark.parametrize("between", ["Identity p", "Mul p two"])
def test_a_border_of_minus_infinity_before_a_max_pool(secret, between):
    nodes = chain(
        f"p = Pad x pads endless; q = {between}; m = MaxPool q; y = Conv m w",
        m={"kernel_shape": [3, 3], "strides": [2, 2]},
    )
    weights = CONSTANTS | {"pads": np.int64([0, 0, 1, 0, 0, 0, 2, 1]), "w": normal(2, 3, 1, 1)}
    inputs = {"x": normal(2, 3, 6, 6) - 4}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs, tolerance=NARROW)
    assert ("pad" in secret.op_names()) == ("Mul" in between)


@pytest.mark.parametrize("factor", [-1e4, -2e4])
def test_a_large_factor_is_no_mask(secret, factor):
    nodes = chain(
        "k = Constant; m = Mul k d; s = Add m b; y = Softmax s", k={"value_float": factor}
    )
    inputs = {"d": F([[1, 2, 3], [0.5, 0.5001, 0.4999]])}
    model = make_model(nodes, inputs, ["y"], {"b": F([0.1, 0.2, 0.3])})
    secret.agrees(model, inputs, tolerance=1e-3)


def test_a_large_shift_of_all_scores_is_no_mask(secret):
    inputs = {"x": F([[1, 2, 3]])}
    secret.agrees(
        make_model(chain("s = Add x bert; y = LogSoftmax s"), inputs, ["y"], CONSTANTS), inputs
    )


STEPS = ["Add {} x", "Sub {} x", "Mul {} two", "Div {} two", "Neg {}", "Where causal {} x"]
STEPS += ["Where causal x {}", "Transpose {}", "Max {} zero", "Min {} one", "Abs {}"]
ENDS = ["Softmax", "LogSoftmax", "ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "Tanh", "Identity"]


@pytest.mark.parametrize("seed", range(24))
def test_random_ops_on_a_mask_agree_or_fail(secret, seed):
    rng = np.random.default_rng(seed)
    text, last = MASKS[rng.choice(["endless", "replaced", "bert", "filled", "biased"])], "s"
    attributes = {"y": {}}
    for at, step in enumerate(rng.choice(STEPS, rng.integers(4))):
        text, last = f"{text}; v{at} = {step.format(last)}", f"v{at}"
        attributes[last] = {"perm": [0, 2, 1]} if "Transpose" in step else {}
    end, axis = rng.choice(ENDS), int(rng.integers(1, 3))
    if end not in ["Tanh", "Identity"]:
        attributes["y"] = {"axes": [axis]} if "Reduce" in end else {"axis": axis}
    nodes = chain(f"row = Unsqueeze mask axis; {text}; y = {end} {last}", **ATTRIBUTES | attributes)
    inputs = {"x": normal(2, 6, 6), "mask": PADDED}
    model = make_model(nodes, inputs, ["y"], CONSTANTS)
    secret.load(model)
    done, expected = secret.start(inputs, check=False), reference(model, inputs)["y"]
    if done.returncode:
        assert "Softmax" in end and "mask" in done.stderr
    else:
        is_number = ~np.isnan(expected)
        assert_close(secret.result("y")[is_number], expected[is_number], 1e-3)


@pytest.mark.parametrize(
    ("kind", "score", "fixed"),
    [
        ("bert", 1.6e4, "14,14"),
        ("bert", 3e4, "20,24"),
        ("bert", 3e4, "32,28"),
        ("bert", 3e4, None),
        ("subtracted", 3e9, "32,28"),
        ("subtracted", 1e20, None),
    ],
)
def test_a_score_that_the_type_holds_may_outweigh_a_mask(secret, kind, score, fixed):
    model, inputs = masked(f"{MASKS[kind]}; y = Softmax s")
    inputs["x"][:, :, 5] = score
    secret.agrees(model, inputs, *(["--fixed", fixed] if fixed else []), tolerance=NARROW)
    assert secret.result("y")[:, :, 5].min() > 0.99
