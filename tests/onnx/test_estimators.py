"""Runs each case of `estimators.py`, and writes what became of it in docs/models.md."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
import tomllib
from estimators import CHANGED, ESTIMATORS, FREE_TEXT, PIPELINES
from onnx_tools import assert_close

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/models.md"
CASES = ESTIMATORS | PIPELINES
#: The op or the input that each is refused for.
REFUSED = {
    "CountVectorizer": "TfIdfVectorizer",
    "DictVectorizer": "input",
    "FeatureHasher": "MurmurHash3",
    "KNNImputer": "NonZero",
    "TfidfVectorizer": "TfIdfVectorizer",
}
#: Why onnxruntime cannot run what skl2onnx makes of these.
BEYOND_ONNXRUNTIME = {
    "GaussianProcessClassifier": "onnxruntime has no `Solve`",
    "RadiusNeighborsClassifier": "onnxruntime refuses its index of -1",
    "RadiusNeighborsRegressor": "onnxruntime refuses its index of -1",
}
HEAD = """# Models

What `moose import` makes of the models that people export. [ONNX models](onnx.md) says how to run
them. `tests/onnx/test_estimators.py` writes this page.

## scikit-learn

Every estimator that skl2onnx converts is trained with its default settings, exported, and run in
secret on 30 rows, half of them new. Labels must be equal, and other outputs within
1e-4 max(1, |value|). Of the {count} that take numbers or categories, {agree} agree with
onnxruntime, {others} that onnxruntime cannot run agree with scikit-learn, and {refused} are
refused. A setting is listed where skl2onnx needs it. Gaussian processes and `KernelPCA` take
float64, since they magnify onnxruntime's own rounding.
"""
BOOSTING = """## Boosting libraries

These are checked in the same way. A pipeline takes a DataFrame with strings and gaps.
"""


@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSED - BEYOND_ONNXRUNTIME.keys()))
def test_it_agrees_with_onnxruntime(secret, name):
    model, inputs, _ = CASES[name]()
    printed = secret.agrees(model, inputs)
    assert "either branch" not in printed and "steps pick" not in printed


@pytest.mark.parametrize("name", BEYOND_ONNXRUNTIME)
def test_it_agrees_with_scikit_learn(secret, name):
    model, inputs, fitted = CASES[name]()
    secret.load(model)
    secret.start(inputs)
    found = [secret.result(output.name) for output in model.graph.output]
    assert_close(np.ravel(found[0]), fitted.predict(inputs["X"]))
    for chances in found[1:]:
        assert_close(chances, fitted.predict_proba(inputs["X"]))


def outcome(secret, name):
    if name in REFUSED:
        refusal = secret.refusal(CASES[name]().model)
        reason = re.search(
            rf'{REFUSED[name]} "[^\n]*?": (?:this op is not supported: )?(.*)', refusal
        )
        return f"Refused: {reason[1]}"
    if name in BEYOND_ONNXRUNTIME:
        return f"Agrees with scikit-learn; {BEYOND_ONNXRUNTIME[name]}"
    return "Agrees with onnxruntime"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def spelt(name):
    settings = ", ".join(f"{key}={value!r}" for key, value in CHANGED.get(name, {}).items())
    return f"`{name}({settings})`" if settings else f"`{name}`"


def architectures():
    """The sections of `architectures.toml`. Each row names the test or benchmark that runs it."""
    for section in tomllib.loads(
        Path(__file__).with_name("architectures.toml").read_text()
    ).values():
        for *_, where in section["rows"]:
            path, _, function = where.partition("::")
            assert function in (ROOT / path).read_text(), f"{where} does not exist"
        rows = [[name, result, f"`{where}`"] for name, result, where in section["rows"]]
        yield f"## {section['title']}\n\n{section['about'].strip()}\n"
        yield table(["Model", "Result", "Checked by"], rows)


def test_the_page_is_current(secret):
    counted = ESTIMATORS.keys() - FREE_TEXT
    refused, others = len(counted & REFUSED.keys()), len(BEYOND_ONNXRUNTIME)
    agree = len(counted) - refused - others
    assert agree >= 0.95 * len(counted)
    parts = [
        HEAD.format(count=len(counted), agree=agree, others=others, refused=refused),
        table(["Estimator", "Result"], [[spelt(it), outcome(secret, it)] for it in ESTIMATORS]),
        BOOSTING,
        table(["Model", "Result"], [[it, outcome(secret, it)] for it in PIPELINES]),
        *architectures(),
    ]
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text("\n".join(parts))
    assert PAGE.read_text() == "\n".join(parts), "run this test with UPDATE_DOCS=1"
