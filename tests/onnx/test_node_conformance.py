"""The node tests that the onnx package generates, for every op that docs/onnx.md claims.

node_cases.txt lists each case with what becomes of it: it passes, or is refused for one of the
reasons below. None may be wrong.
"""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx_tools import assert_close

ROOT = Path(__file__).parent.parent.parent
PAGE = (ROOT / "docs/onnx.md").read_text()
CLAIMED = set(re.findall(r"`([A-Z]\w+)`", PAGE.split("\n## Ops\n")[1].split("\n#")[0]))
LINES = Path(__file__).with_name("node_cases.txt").read_text().splitlines()
LISTED = dict(line.split() for line in LINES if not line.startswith("#"))
REASONS = {
    "shapes": "would show",
    "types": "element type|strings are|only tensors|only floats|float power",
    "options": "output . is not supported|training mode|differ on|opset 8|op is not supported",
    "values": "NaN|infinit|nothing to choose from|out of range|too large|limit|domain|need floats",
}
# Inputs that give shapes, axes and counts, which real models hold as constants.
STRUCTURAL = {
    "AffineGrid": [1],
    "BlackmanWindow": [0],
    "CenterCropPad": [1],
    "Col2Im": [1, 2],
    "Compress": [1],
    "ConstantOfShape": [0],
    "CumProd": [1],
    "CumSum": [1],
    "DFT": [1, 2],
    "Dropout": [1, 2],
    "Expand": [1],
    "HammingWindow": [0],
    "HannWindow": [0],
    "Loop": [0, 1],
    "MaxUnpool": [2],
    "OneHot": [1],
    "Pad": [1, 2, 3],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [1, 2, 3, 4],
    "Split": [1],
    "SplitToSequence": [1],
    "Squeeze": [1],
    "Tile": [1],
    "TopK": [1],
    "Unsqueeze": [1],
    "Upsample": [1],
}


def array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def named(names, values):
    """The tensors of some outputs. Each of a sequence's is saved by itself."""
    for name, value in zip(names, values, strict=True):
        if isinstance(value, list):
            yield from named([f"{name}_{at}" for at in range(len(value))], value)
        else:
            yield name, np.asarray(value)


def outcome(case, secret):
    """The word "passed", the kind of reason for a refusal, or else what went wrong."""
    model, (given, expected) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    inputs = {port.name: array(v) for port, v in zip(model.graph.input, given, strict=True)}
    node = model.graph.node[0]
    for index in STRUCTURAL.get(node.op_type, [1] if node.op_type.startswith("Reduce") else []):
        if index < len(node.input) and (name := node.input[index]):
            stored = numpy_helper.from_array(np.asarray(inputs.pop(name)), name)
            model.graph.initializer.append(stored)
    expected = [array(value) for value in expected]
    if any("bfloat16" in str(getattr(v, "dtype", "")) for v in [*inputs.values(), *expected]):
        return "bfloat16"
    done = secret.load(model, check=False)
    if done.returncode == 0:
        done = secret.start(inputs, check=False)
    if done.returncode:
        kinds = (kind for kind, words in REASONS.items() if re.search(words, done.stderr))
        return next(kinds, f"{case.name}: {done.stderr}")
    try:
        for name, value in named([port.name for port in model.graph.output], expected):
            found = secret.result(name)
            assert found.dtype == value.dtype
            halved = any(np.asarray(v).dtype == np.float16 for v in [*inputs.values(), value])
            assert_close(found, value, 2e-3 if halved else 1e-4)
    except AssertionError as error:
        return f"{case.name} is wrong: {error}"
    return "passed"


def test_the_page_lists_the_ops_of_the_importer():
    tables = "".join(path.read_text() for path in (ROOT / "moose-onnx/src").rglob("*.rs"))
    assert set(re.findall(r'\(\s*"([A-Z]\w+)",\s+(?:\d+|ANY),', tables)) == CLAIMED


@pytest.fixture(scope="module")
def cases():
    """The cases of one node whose op is claimed, by name."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases()
    return {
        c.name: c for c in every if [n.op_type in CLAIMED for n in c.model.graph.node] == [True]
    }


def test_every_case_is_listed(cases):
    assert set(cases) == set(LISTED)


@pytest.mark.parametrize("name", LISTED)
def test_case(secret, cases, name):
    assert outcome(cases[name], secret) == LISTED[name]
