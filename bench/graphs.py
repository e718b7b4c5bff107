"""The workloads of peers/workloads.py as Moose graphs. alice owns x, and bob the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from parties import ROLES

Arrays = dict[str, NDArray[np.float64]]


class Builder:
    """Writes the ops of graph.json."""

    def __init__(self, inputs: Arrays) -> None:
        self.inputs = inputs
        self.ops: list[dict[str, Any]] = []

    def __call__(self, op: str, *inputs: str, on: str = "secret", **attributes: Any) -> str:
        name = f"{op}_{len(self.ops)}"
        self.ops.append({"name": name, "op": op, "on": on, "inputs": inputs, **attributes})
        return name

    def load(self, name: str) -> str:
        return self("load", on="alice" if name == "x" else "bob", key=f"{name}.npy")

    def weight(self, name: str) -> str:
        """A model's weight, with the power-of-two bound that `moose import` would write."""
        bound = 2.0 ** math.ceil(math.log2(np.abs(self.inputs[name]).max()))
        return self("load", on="bob", key=f"{name}.npy", bound=bound)

    def dense(self, x: str, name: str) -> str:
        return self("add", self("matmul", x, self.weight(f"{name}_w")), self.weight(f"{name}_b"))

    def index(self, x: str, at: int) -> str:
        return self("take", x, self("constant", value=at), axis=0)

    def gradients(self, loss: str, variables: list[str]) -> dict[str, str]:
        """As `pm.grad`, for a loss that reads each variable, and each op after one, just once."""
        wanted, path = set(variables), []
        for op in self.ops:
            if wanted & set(op["inputs"]):
                wanted.add(op["name"])
                path.append(op)
        found = {loss: self("constant", value=1.0)}
        for op in reversed(path):
            of = {key: op[key] for key in op if key not in ("name", "on", "inputs")}
            for at, name in enumerate(op["inputs"]):
                if name in wanted:
                    found[name] = self(
                        "backward", found[op["name"]], *op["inputs"], of=of, input=at
                    )
        return found


def one_op(op: str, **attributes: Any) -> Callable[[Builder], str]:
    return lambda g: g(op, *map(g.load, g.inputs), **attributes)


def dot_chain(g: Builder) -> str:
    x, y = g.load("x"), g.load("y")
    for _ in range(100):
        x = g("matmul", x, y)
    return x


def logreg_train(g: Builder) -> str:
    x, labels, w = g.load("x"), g.load("labels"), g.load("w")
    steps, size = g.inputs["labels"].shape
    for step in range(steps):
        batch = g.index(x, step)
        error = g("subtract", g("sigmoid", g("matmul", batch, w)), g.index(labels, step))
        gradient = g("matmul", error, batch)
        w = g("subtract", w, g("multiply", gradient, g("constant", value=0.5 / size)))
    return w


def mlp(g: Builder) -> str:
    return g.dense(g("relu", g.dense(g("relu", g.dense(g.load("x"), "fc1")), "fc2")), "fc3")


def resnet18(g: Builder) -> str:
    def conv(x: str, name: str, stride: int) -> str:
        # The owners turn their channels-last files into Moose's channels-first layout.
        w = g("permute_dims", g.weight(f"{name}_w"), on="bob", axes=[3, 2, 0, 1])
        padding = len(g.inputs[f"{name}_w"]) // 2
        return g("conv", x, w, g.weight(f"{name}_b"), stride=stride, padding=padding)

    x = conv(g("permute_dims", g.load("x"), on="alice", axes=[0, 3, 1, 2]), "stem", 2)
    x = g("relu", g("max_pool", x, kernel=3, stride=2, padding=1))
    for block in (f"block{i}" for i in range(8)):
        stride = 2 if f"{block}_skip_w" in g.inputs else 1
        skip = x if stride == 1 else conv(x, f"{block}_skip", stride)
        inner = conv(g("relu", conv(x, f"{block}_a", stride)), f"{block}_b", 1)
        x = g("relu", g("add", skip, inner))
    return g.dense(g("mean", x, axis=[2, 3]), "fc")


def bert_layer(g: Builder) -> str:
    def norm(x: str, name: str) -> str:
        return g("layer_norm", x, g.weight(f"{name}_w"), g.weight(f"{name}_b"), epsilon=1e-12)

    x = g.load("x")
    heads = g("reshape", g.dense(x, "qkv"), shape=[128, 3, 12, 64])
    heads = g("permute_dims", heads, axes=[1, 2, 0, 3])
    q, k, v = (g.index(heads, part) for part in range(3))
    scores = g("matmul", q, g("permute_dims", k, axes=[0, 2, 1]))
    mixed = g("matmul", g("softmax", g("divide", scores, g("constant", value=8))), v)
    mixed = g("reshape", g("permute_dims", mixed, axes=[1, 0, 2]), shape=[128, 768])
    x = norm(g("add", x, g.dense(mixed, "out")), "norm1")
    return norm(g("add", x, g.dense(g("gelu", g.dense(x, "up")), "down")), "norm2")


def lenet_step(g: Builder) -> str:
    p = {name: g.load(name) for name in sorted(g.inputs.keys() - {"x", "labels"})}
    x = g("permute_dims", g.load("x"), on="alice", axes=[0, 3, 1, 2])
    for name in "conv1", "conv2":
        x = g("conv", x, g("permute_dims", p[f"{name}_w"], axes=[3, 2, 0, 1]), p[f"{name}_b"])
        x = g("relu", g("max_pool", x, kernel=2, stride=2))
    x = g("relu", g("add", g("matmul", g("reshape", x, shape=[128, -1]), p["fc1_w"]), p["fc1_b"]))
    x = g("log_softmax", g("add", g("matmul", x, p["fc2_w"]), p["fc2_b"]))
    loss = g("divide", g("sum", g("multiply", x, g.load("labels"))), g("constant", value=-128))
    slopes, rate = g.gradients(loss, list(p.values())), g("constant", value=1 / 16)
    return g(
        "concat", *(g("subtract", w, g("multiply", slopes[w], rate)) for w in p.values()), axis=None
    )


GRAPHS: dict[str, Callable[[Builder], str]] = {
    "mul_1m": one_op("multiply"),
    "matmul_1000": one_op("matmul"),
    "dot_chain_100": dot_chain,
    "relu_1m": one_op("relu"),
    "less_1m": one_op("less"),
    "sigmoid_100k": one_op("sigmoid"),
    "exp_100k": one_op("exp"),
    "log_100k": one_op("log"),
    "div_100k": one_op("divide"),
    "rsqrt_100k": one_op("rsqrt"),
    "gelu_100k": one_op("gelu"),
    "softmax_1536x128": one_op("softmax"),
    "argmax_1000x1000": one_op("argmax", axis=1),
    "sort_100k": one_op("sort"),
    "logreg_train": logreg_train,
    "mlp_b128": mlp,
    "resnet18_b1": resnet18,
    "bert_layer_128": bert_layer,
}
TRAINING: dict[str, Callable[[Builder], str]] = {"lenet_step": lenet_step}

NARROW, WIDE = {"integer": 12, "fraction": 16}, {"integer": 32, "fraction": 28}


def graph(
    build: Callable[[Builder], str],
    inputs: Arrays,
    fixed: dict[str, int] | None = NARROW,
    hosts: Sequence[str] = ROLES,
) -> dict[str, Any]:
    """The graph, which saves its result as alice's result.npy. With no `fixed` it has floats."""
    g = Builder(inputs)
    g("save", build(g), on="alice", key="result.npy")
    placements: dict[str, Any] = {host: {"kind": "host"} for host in hosts}
    placements["secret"] = {
        "kind": "checked" if len(hosts) == 4 else "replicated",
        "parties": hosts,
    }
    header = {"moose": 1, "fixed": fixed} if fixed else {"moose": 2}
    return {**header, "placements": placements, "ops": g.ops}
