"""Under `ulimit -v`, every entry point refuses absurd shapes and attributes, and none aborts.

Python tries every case. The commands and a server are slower, so each tries a fixed sample, or all
of them with MOOSE_ABSURD_EVERY=1.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from absurd_cases import CASES, HUGE, graph, limited, must_be_refused, write_inputs
from graphs import free_ports
from onnx import TensorProto, helper, numpy_helper

EVERY = int(os.environ.get("MOOSE_ABSURD_EVERY", 17))
HARMLESS = "leaky_relu on bob: negative_slope=1e+308"
SERVERS = ["bob", "carol", "dave"]


def refusal(moose, folder, *arguments):
    """What the command says as it exits with 1, or None if it succeeds."""
    command = limited(moose.path, *arguments, "--threads", 2)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode in (0, 1) and "panicked" not in done.stderr, done.stderr[:2000]
    return done.stderr if done.returncode else None


@pytest.mark.parametrize(("offset", "command"), [(0, "run"), (1, "check"), (2, "inspect")])
def test_commands(moose, tmp_path, offset, command):
    write_inputs(tmp_path)
    for index, name in enumerate(list(CASES)[offset % EVERY :: EVERY]):
        print(name)
        (tmp_path / "graph.json").write_text(json.dumps(graph(CASES[name], 1 + index % 2)))
        said = refusal(moose, tmp_path, command, "graph.json")
        # `inspect` only plans, which takes little memory for any size.
        if must_be_refused(name) and command != "inspect":
            assert said and "op `" in said, said


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("case", ["shape=8589934592", "known", "length"])
def test_a_refusal_names_the_op_that_is_too_large(moose, tmp_path, command, case):
    write_inputs(tmp_path)
    (tmp_path / "graph.json").write_text(json.dumps(graph(CASES[f"zeros on bob: {case}"])))
    said = refusal(moose, tmp_path, command, "graph.json")
    assert "op `absurd` (zeros)" in said and "of memory" in said, said


def test_a_file_that_cannot_fit_is_refused_unread(moose, tmp_path):
    (tmp_path / "alice").mkdir()
    # The file is sparse, and takes no room on disk.
    np.lib.format.open_memmap(tmp_path / "alice/x.npy", "w+", np.float64, (2**30,))
    ops = [{"name": "x", "op": "load", "on": "alice", "key": "x.npy"}]
    ops += [{"op": "save", "on": "bob", "inputs": ["x"], "key": "x.npy"}]
    (tmp_path / "graph.json").write_text(json.dumps(graph(ops)))
    assert "op `x` (load): the run needs about" in refusal(moose, tmp_path, "run", "graph.json")


def in_python(folder, how, names):
    child = limited(sys.executable, Path(__file__).with_name("absurd_child.py"), how, *names)
    # Each thread takes address space.
    few = dict.fromkeys(["OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "TOKIO_WORKER_THREADS"], "2")
    done = subprocess.run(
        child, cwd=folder, env=os.environ | few, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0 and "panicked" not in done.stderr, done.stdout[-200:] + done.stderr
    outcomes = dict(line.split("\t") for line in done.stdout.splitlines())
    assert list(outcomes) == names
    for name, outcome in outcomes.items():
        kinds = ["Plan", "Limit"] + ["ran", "Range", "Input", "Evaluate"] * (
            not must_be_refused(name)
        )
        assert outcome.split()[0] in kinds, (name, outcome)
    return outcomes


def test_python(tmp_path):
    outcomes = in_python(tmp_path, "traced", list(CASES))
    assert outcomes["relu on secret: huge"].startswith("Limit")
    assert outcomes[HARMLESS] == "ran"


def test_a_server(moose, tmp_path):
    roles = [f"{role}=127.0.0.1:{port}" for role, port in zip(SERVERS, free_ports(3), strict=True)]
    moose("init", "alice", *roles, cwd=tmp_path)
    servers = []
    try:
        for role in SERVERS:
            options = ["--trust", "alice", "--max-range-faults", 10_000, "--threads", 2]
            with (tmp_path / f"{role}.log").open("w") as log:
                command = limited(moose.path, "serve", "--role", role, *options)
                servers.append(subprocess.Popen(command, cwd=tmp_path, stderr=log))
        names = [*list(CASES)[:: EVERY // 2 + 1], "top_k on secret: long", HARMLESS]
        outcomes = in_python(tmp_path, "served", list(dict.fromkeys(names)))
        assert [server.poll() for server in servers] == [None] * 3
    finally:
        for server in servers:
            server.kill()
            server.wait()
    assert not any("panicked" in log.read_text() for log in tmp_path.glob("*.log"))
    assert "--max-memory" in outcomes["top_k on secret: long"]
    assert outcomes[HARMLESS] == "ran"


def ints(*values):
    return np.array(values, np.int64)


# For each size n: the op, its inputs after the first, and its attributes.
ONNX_CASES = {
    "Pad": lambda n: ([ints(0, 0, 0, 0, 0, 0, 0, n)], {}),
    "Pad reflect": lambda n: ([ints(0, 0, 0, 0, 0, 0, 0, n)], {"mode": "reflect"}),
    "Tile": lambda n: ([ints(1, 1, 1, n)], {}),
    "Expand": lambda n: ([ints(1, n, 4, 4)], {}),
    "Reshape": lambda n: ([ints(n, -1)], {}),
    "OneHot": lambda n: ([ints(n), np.array([0, 1], np.float32)], {}),
    "TopK": lambda n: ([ints(n)], {}),
    "Split": lambda n: ([], {"axis": 3, "num_outputs": n}),
    "Trilu": lambda n: ([np.array(n)], {}),
    "Conv": lambda n: ([np.ones((1, 1, 1, 1), np.float32)], {"pads": [0, 0, 0, n]}),
    "MaxPool": lambda n: ([], {"kernel_shape": [1, n], "pads": [0, n // 2, 0, n // 2]}),
    "AveragePool": lambda n: ([], {"kernel_shape": [1, n], "pads": [0, n // 2, 0, n // 2]}),
    "ConstantOfShape": lambda n: ([ints(n)], {}),
    "Range": lambda n: ([np.array(0), np.array(n), np.array(1)], {}),
}


@pytest.mark.parametrize("case", ONNX_CASES)
def test_import(moose, tmp_path, case):
    kind, example = case.split()[0], np.ones((1, 1, 4, 4), np.float32)
    first = [] if kind in ("ConstantOfShape", "Range") else ["first"]
    for size, is_constant in (2**29, True), (2**29, False), (HUGE, True), (2**62, False):
        print(size, is_constant)
        weights, attributes = ONNX_CASES[case](size)
        weights = {f"w{n}": each for n, each in enumerate(weights)}
        outputs = ["absurd", "indices"] if kind == "TopK" else ["absurd"]
        nodes = [
            helper.make_node("Identity", ["example" if is_constant else "x"], ["first"]),
            helper.make_node(kind, [*first, *weights], outputs, **attributes),
            helper.make_node("Cast", ["absurd"], ["float"], to=TensorProto.FLOAT),
            helper.make_node("ReduceSum", ["float"], ["total"], keepdims=0),
            helper.make_node("Add", ["x", "total"], ["y"]),
        ]
        ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, example.shape) for n in "xy"]
        tensors = [
            numpy_helper.from_array(v, k) for k, v in (weights | {"example": example}).items()
        ]
        content = helper.make_graph(nodes, "absurd", ports[:1], ports[1:], tensors)
        model = helper.make_model(content, opset_imports=[helper.make_opsetid("", 18)])
        onnx.save(model, tmp_path / "model.onnx")
        refusal(moose, tmp_path, "import", "model.onnx", "-o", f"out-{size}-{is_constant}")
