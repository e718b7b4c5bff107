"""A run's estimate of its memory covers what it really takes, and is not far above it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from graphs import graph, op, write

N = 1 << 21
# The stacks of more threads, and the allocator's pages for them.
SLACK = 24 << 20
# An estimate allows for every party's window of messages to be full.
WINDOWS = 256 << 20
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
WIDE = {"integer": 24, "fraction": 32}


def chain(on, *steps):
    """Loads x, and applies each step to the value before it, or to the names that it gives."""
    ops = [op("x", "load", "alice", key="x.npy")]
    for number, (kind, inputs, attributes) in enumerate(steps):
        inputs = [name.replace("_", ops[-1]["name"]) for name in inputs.split()]
        ops.append(op(f"v{number}", kind, on, *inputs, **attributes))
    return [*ops, op("out", "save", "alice", ops[-1]["name"], key="y.npy")]


def on_host(kind, inputs="x", **attributes):
    return chain("alice", (kind, inputs, attributes))


def in_secret(kind, inputs="x", **attributes):
    return chain("secret", (kind, inputs, attributes))


CENTRE = [("mean", "_", {}), ("subtract", "x _", {}), ("add", "_ _", {})]
# The ops, and the shape and dtype of x.
CASES = {
    "host add of bytes": (on_host("add", "x x"), (2 * N,), "int8"),
    "host comparison of integers": (on_host("less", "x x"), (2 * N,), "int32"),
    "host argsort": (on_host("argsort"), (N // 2,), "float32"),
    "host softmax": (on_host("softmax", axis=0), (N // 4, 4), "float32"),
    "host variance": (on_host("var", axis=[0, 2]), (N // 8, 4, 2), "float32"),
    "host pad": (on_host("pad", pad_width=3, constant_values=1), (N,), "float32"),
    "host take": (on_host("take", "x x"), (N,), "int32"),
    "host pool": (on_host("avg_pool", kernel=2, stride=1), (1, 2, 1024, N // 2048), "float32"),
    "host chain": (chain("alice", *CENTRE * 8), (N,), "float64"),
    "transfer": (chain("bob", ("identity", "x", {})), (2 * N,), "float64"),
    "secret sum": (in_secret("sum"), (N,), "float64"),
    "secret relu": (in_secret("relu"), (N // 4,), "float64"),
    "secret softmax": (in_secret("softmax"), (N // 1024, 32), "float64"),
    "secret product": (in_secret("matmul", "x x"), (N // 64, 4, 4), "float64"),
    "secret sort": (in_secret("top_k", k=1), (N // 8, 4), "float64"),
}


def run(moose, folder, ops, x):
    """The peak resident size of a local run, and what it reserved."""
    write(folder, graph(ops, WIDE), alice_x=x)
    # A child's peak starts at its parent's size, so a small process stands between.
    command = [moose.path, "run", "graph.json", "--threads", "2", "--report", "report.json"]
    said = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command], cwd=folder)
    report = json.loads((folder / "report.json").read_text())
    return int(said.split()[-1]) << 10, report["alice"]["memory_bytes"]


@pytest.fixture(scope="module")
def baseline(moose, tmp_path_factory):
    """What the program takes with next to no data."""
    return run(moose, tmp_path_factory.mktemp("baseline"), in_secret("relu"), np.ones(3))[0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count resident pages otherwise")
@pytest.mark.parametrize(("ops", "shape", "dtype"), CASES.values(), ids=CASES)
def test_the_estimate_covers_the_peak(moose, tmp_path, baseline, ops, shape, dtype):
    x = np.random.default_rng(0).uniform(0, 9, shape).astype(dtype)
    peak, reserved = run(moose, tmp_path, ops, x)
    assert peak - baseline < reserved + SLACK
    assert reserved < 4 * (peak - baseline) + WINDOWS
