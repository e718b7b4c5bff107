"""Branches, loops, scans, sequences and local functions, against onnxruntime."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_tools import normal


def parse(text, functions="", **weights):
    """A model in ONNX's own text form."""
    head = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
    model = onnx.parser.parse_model(f"{head} model {text} {functions}")
    stored = (onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
    model.graph.initializer.extend(stored)
    return model


def loops(secret):
    return json.dumps(secret.ops()).count('"op": "loop"')


TYPES = pytest.mark.parametrize("options", [["--floats"], ["--fixed", "32,28"]], ids=str)


@TYPES
def test_a_secret_condition_runs_both_branches_and_spares_the_one_not_taken(secret, options):
    model = parse(
        """(float[N, 3] x) => (float[N, 3] y) {
            least = ReduceMin<keepdims = 0>(x)
            zero = Constant<value_float = 0.0>()
            positive = Greater(least, zero)
            y = If(positive) <
                then_branch = yes () => (float[N, 3] a) { logs = Log(x)  a = Div(logs, x) },
                else_branch = no () => (float[N, 3] b) { b = MatMul(x, w) }>
        }""",
        w=normal(3, 3),
    )
    secret.agrees(model, {"x": np.abs(normal(4, 3)) + 0.5}, *options)
    secret.check(model, {"x": np.float32([[0, -1, 2]])})


def test_a_secret_condition_may_not_choose_a_shape(secret):
    model = parse("""(float[N, 3] x, bool c) => (float[] y) {
        y = If(c) <then_branch = yes () => (float[] a) { a = Concat<axis = 1>(x, x) },
                   else_branch = no () => (float[] b) { b = Neg(x) }>
    }""")
    assert "pad the results to one shape" in secret.refusal(model)


def test_a_condition_on_sizes_is_decided_by_each_run_or_else_checked(secret):
    text = """(float[N, 3] x) => (float[] y) {{
        n = Shape<end = 1>(x)
        one = Constant<value_ints = [1]>()
        single = Equal(n, one)
        y = If(single) <then_branch = yes () => (float[] a) {{ a = {} }},
                        else_branch = no () => (float[] b) {{ b = Relu(x) }}>
    }}"""
    alike = parse(text.format("Neg(x)"))
    secret.agrees(alike, {"x": normal(1, 3)})
    secret.check(alike, {"x": normal(3, 3)})
    unlike = parse(text.format("Concat<axis = 1>(x, x)"))
    secret.agrees(unlike, {"x": normal(3, 3)})
    assert "--size" in secret.start({"x": normal(1, 3)}, check=False).stderr


def test_a_scan_with_no_state_is_one_batch(secret):
    model = parse(
        """(float[N, 4] x) => (float[N, 2000] distances) {
            same, columns = Scan(x, rows) <num_scan_inputs = 1, body = each (float[N, 4] all,
                    float[4] row) => (float[N, 4] kept, float[N] distance) {
                kept = Identity(all)
                difference = Sub(all, row)
                axes = Constant<value_ints = [1]>()
                distance = ReduceSumSquare<keepdims = 0>(difference, axes)
            }>
            distances = Transpose(columns)
        }""",
        rows=normal(2000, 4),
    )
    secret.agrees(model, {"x": normal(3, 4)})
    assert loops(secret) == 0
    assert len(secret.ops()) < 30


def test_a_batched_scan_passes_over_its_axis_in_every_op(secret):
    model = parse(
        """(float[T, 2, 3] x) => (float[] y, int64[] best) {
            y, best = Scan(x, x) <num_scan_inputs = 2, scan_input_directions = [0, 1],
                    scan_output_axes = [-1, 0], scan_output_directions = [1, 0],
                    body = each (float[2, 3] a, float[2, 3] b) => (float[] out, int64[] top) {
                turned = Transpose(b)
                square = MatMul(a, turned)
                vector = MatMul(square, v)
                again = MatMul(vector, a)
                shape = Shape(a)
                wide = Expand(again, shape)
                joined = Concat<axis = 0>(wide, w)
                flat = Flatten<axis = 0>(joined)
                out = Softmax(flat)
                top = ArgMax<axis = 0>(joined)
            }>
        }""",
        v=normal(2),
        w=normal(1, 3),
    )
    secret.agrees(model, {"x": normal(5, 2, 3)})
    secret.check(model, {"x": normal(1, 2, 3)})
    assert loops(secret) == 0


@TYPES
def test_a_scan_with_state_is_a_loop_of_any_length(secret, options):
    model = parse(
        """(float[T, 3] x) => (float[3] last, float[T, 2] all) {
            last, all = Scan(start, x) <num_scan_inputs = 1, body = step (float[3] h, float[3] row)
                    => (float[3] next, float[2] out) <float[3, 2] u = {1.5, 2, 3, 4, 5, 6}> {
                mixed = MatMul(h, w)
                sum = Add(mixed, row)
                next = Tanh(sum)
                out = MatMul(next, u)
            }>
        }""",
        start=normal(3),
        w=normal(3, 3) / 2,
    )
    secret.agrees(model, {"x": normal(20, 3)}, *options)
    secret.check(model, {"x": normal(1, 3)})
    assert loops(secret) == 1
    assert "number of steps" not in secret.moose("inspect", secret.out / "graph.json").stdout


HALVING = """(float[1] x) => (float[1] y, int64 count) {{
    yes = Constant<value = bool {{1}}>()
    none = Constant<value_int = 0>()
    y, count = Loop({}, yes, x, none) <body = step (int64 i, bool go, float[1] v, int64 n)
            => (bool more, float[1] half, int64 m) {{
        two = Constant<value_float = 2.0>()
        one = Constant<value_int = 1>()
        half = Div(v, two)
        m = Add(n, one)
        more = Greater(half, two)
    }}>
}}"""


@pytest.mark.parametrize("most", [5, 20])
def test_a_secret_condition_never_ends_a_loop(secret, most):
    model = parse(HALVING.format("most"), most=np.int64(most))
    secret.agrees(model, {"x": np.float32([11])})
    secret.check(model, {"x": np.float32([1000])})
    assert '"while"' not in json.dumps(secret.ops())


def test_a_secret_condition_needs_a_trip_count(secret):
    assert "give it a trip count" in secret.refusal(parse(HALVING.format('""')))


def test_nested_loops_with_a_counter_and_a_condition_on_sizes(secret):
    model = parse(
        """(float[T, 2] x) => (float[2] total, float[] all) {
            length = Shape<end = 1>(x)
            zero = Constant<value_int = 0>()
            one = Constant<value_int = 1>()
            yes = Constant<value = bool {1}>()
            at, total, all = Loop(length, yes, zero, start) <body = outer (int64 i, bool go,
                    int64 k, float[2] sum) => (bool more, int64 next, float[2] new, float[2] out) {
                row = Gather(x, k)
                next = Add(k, one)
                more = Less(next, length)
                new = Loop(inner, "", sum) <body = inner (int64 j, bool on, float[2] s)
                        => (bool still, float[2] t) {
                    still = Identity(on)
                    scaled = Mul(s, w)
                    t = Add(scaled, row)
                }>
                out = Neg(new)
            }>
        }""",
        start=normal(2),
        inner=np.int64(10),
        w=np.float32([0.9, -0.7]),
    )
    secret.agrees(model, {"x": normal(4, 2)})
    secret.check(model, {"x": normal(3, 2)})
    assert loops(secret) == 2


def test_a_loop_whose_shapes_grow_is_unrolled(secret):
    model = parse(
        """(float[N, 12] x) => (float[] grown, float[] listed) {
            parts = SplitToSequence<axis = 1>(x)
            count = SequenceLength(parts)
            empty = SequenceEmpty()
            grown, list = Loop(count, "", x, empty) <body = step (int64 i, bool go, float[] a,
                    seq(float[]) s) => (bool more, float[] b, seq(float[]) t) {
                more = Identity(go)
                part = SequenceAt(parts, i)
                b = Concat<axis = 1>(part, a)
                square = Mul(part, part)
                t = SequenceInsert(s, square)
            }>
            listed = ConcatFromSequence<axis = 0, new_axis = 1>(list)
        }"""
    )
    secret.agrees(model, {"x": normal(2, 12)})


@pytest.mark.parametrize(
    "part",
    [
        "part = SequenceAt(parts, i)",
        "end = Add(i, one)  front = Slice(x, zero, end, one)  part = ReduceSum(front, one)",
        "end = Add(i, one)  top, at = TopK(x, end)  part = ReduceMin(top, one)",
    ],
    ids=["sequence", "slice", "count"],
)
def test_a_long_loop_that_needs_its_index_as_a_constant_is_unrolled(secret, part):
    model = parse(
        f"""(float[N, 12] x) => (float[] y) {{
            parts = SplitToSequence<axis = 1>(x)
            y = Loop(count, "") <body = step (int64 i, bool go) => (bool more, float[] part) {{
                more = Identity(go)
                {part}
            }}>
        }}""",
        count=np.int64(12),
        zero=[0],
        one=[1],
    )
    secret.agrees(model, {"x": normal(2, 12)})


def test_a_while_loop_over_the_rows_takes_any_number(secret):
    model = parse(
        """(float[N, 2] x) => (float[] y) {
            rows = Shape<end = 1>(x)
            go = Less(zero, rows)
            last, y = Loop("", go, zero) <body = step (int64 i, bool[1] on, int64[1] at)
                    => (bool[1] more, int64[1] next, float[] row) {
                next = Add(at, one)
                more = Less(next, rows)
                picked = Gather(x, at)
                row = Mul(picked, picked)
            }>
        }""",
        zero=[0],
        one=[1],
    )
    secret.agrees(model, {"x": normal(5, 2)})
    secret.check(model, {"x": normal(1, 2)})


def test_a_loop_that_never_ends_is_refused(secret):
    model = parse("""(float[2] x) => (float[2] y) {
        y = Loop("", "", x) <body = step (int64 i, bool go, float[2] a) => (bool more, float[2] b) {
            more = Identity(go)
            b = Identity(a)
        }>
    }""")
    assert "give it a trip count" in secret.refusal(model)


FUNCTIONS = """
<domain: "local", opset_import: ["": 18, "local": 1]>
Layer <slope> (x, w) => (y) { t = MatMul(x, w)  y = LeakyRelu<alpha: float = @slope>(t) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <rate> (x, w) => (y, t) {
    t = local.Layer<slope: float = @rate>(x, w)
    y = local.Layer(t, w)
}
"""


def test_local_functions_are_inlined_with_their_attributes(secret):
    text = """(float[N, 3] x) => (float[] y, float[] t) {
        a, t = local.Twice<rate = 0.5>(x, w)
        y = local.Layer<slope = 0.25>(a, w)
    }"""
    secret.agrees(parse(text, FUNCTIONS, w=normal(3, 3)), {"x": normal(4, 3)})


def test_a_function_that_calls_itself_is_refused(secret):
    model = parse("(float[N, 3] x) => (float[] y) { y = local.Layer(x, x) }", FUNCTIONS)
    model.functions[0].node.append(helper.make_node("Layer", ["x", "w"], ["z"], domain="local"))
    assert "calls itself" in secret.refusal(model)
