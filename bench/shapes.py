"""Times shapes and ops that the workloads leave out, at two sizes, and checks each against NumPy.

Build with `cargo build --release` first.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import parties
from graphs import Builder, graph, one_op
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[np.float64]
GROWTH = 10
ADDITIVE = {"kind": "additive", "parties": ["alice", "bob"], "dealer": "carol"}


@dataclass(frozen=True)
class Case:
    """A computation on x, and on y if it has two shapes. The first axis of each `grows`."""

    shapes: list[tuple[int, ...]]
    build: Callable[[Builder], str]
    expected: Callable[..., Any]
    grows: str = "x"
    placements: dict[str, Any] = field(default_factory=dict)


def gram(g: Builder) -> str:
    x = g.load("x")
    return g("matmul", g("permute_dims", x), x)


def depthwise(x: Array, y: Array) -> Any:
    return np.einsum("nchwij,cij->nchw", sliding_window_view(x, (3, 3), axis=(2, 3)), y[:, 0])


def small_ops(g: Builder) -> str:
    x, y = g.load("x"), g.load("y")
    rows = range(len(g.inputs["x"]))
    return g("stack", *(g("relu", g("multiply", g.index(x, row), y)) for row in rows))


def on_a_host(g: Builder) -> str:
    return g("sum", g("softmax", g.load("x"), on="alice"), on="alice", axis=0)


def softmax(x: Array) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


MATMUL, MULTIPLY = one_op("matmul"), one_op("multiply")
CASES = {
    "matrix by vector": Case([(2000, 2000), (2000,)], MATMUL, np.matmul),
    "skinny product": Case([(200_000, 10), (10, 3)], MATMUL, np.matmul),
    "batched product": Case([(20_000, 4, 4)] * 2, MATMUL, np.matmul, "xy"),
    "odd product": Case([(333, 777), (777, 555)], MATMUL, np.matmul),
    "XᵀX": Case([(20_000, 30)], gram, lambda x: x.T @ x),
    "depthwise conv": Case(
        [(1, 128, 58, 58), (128, 1, 3, 3)], one_op("conv", groups=128), depthwise
    ),
    "broadcast product": Case([(1000, 1), (1000,)], MULTIPLY, np.multiply),
    "additive product": Case([(1_000_000,)] * 2, MULTIPLY, np.multiply, "xy", {"secret": ADDITIVE}),
    "sum of columns": Case([(2000, 2000)], one_op("sum", axis=0), lambda x: x.sum(0)),
    "sum of short rows": Case([(1_000_000, 4)], one_op("sum", axis=1), lambda x: x.sum(1)),
    "max of columns": Case([(1000, 1000)], one_op("max", axis=0), lambda x: x.max(0)),
    "std of short rows": Case([(100_000, 10)], one_op("std", axis=1), lambda x: x.std(1)),
    "transpose": Case([(2000, 2000)], one_op("permute_dims"), np.transpose),
    "clip": Case([(1_000_000,)], one_op("clip", min=0, max=0.5), lambda x: x.clip(0, 0.5)),
    "sort of short rows": Case([(10_000, 10)], one_op("sort"), np.sort),
    "top 5": Case([(10, 10_000)], one_op("top_k", k=5), lambda x: -np.sort(-x)[:, :5]),
    "small ops": Case([(2000, 4), (4,)], small_ops, lambda x, y: np.maximum(x * y, 0)),
    "host softmax": Case([(1000, 1000)], on_a_host, lambda x: softmax(x).sum(0)),
    "start-up": Case([(1,)] * 2, one_op("add"), np.add, "xy"),
}


def measure(case: Case, scale: int) -> tuple[parties.Phase, float, float]:
    """From shares to shares, the seconds from files to files, and the largest party's MB."""
    rng, inputs = np.random.default_rng(0), {}
    for name, (first, *rest) in zip("xy", case.shapes, strict=False):
        shape = (first * (scale if name in case.grows else 1), *rest)
        inputs[name] = rng.integers(-(2**16), 2**16, shape) / 2**16
    document = graph(case.build, inputs)
    document["placements"] |= case.placements
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parties.prepare(folder, document, inputs, [(p, p) for p in parties.free_ports(3)])
        phase = parties.shares_to_shares(folder, 5)
        whole = min(parties.run(folder).seconds for _ in range(3))
        peak = parties.run(folder, watch_memory=True).peak_mb
        result = np.load(folder / "alice/result.npy")
    np.testing.assert_allclose(result, case.expected(*inputs.values()), rtol=2**-12, atol=2**-12)
    return phase, whole, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no case is called {', '.join(unknown)}")
    growth = f"Time at {GROWTH}x | Memory at {GROWTH}x"
    print(f"| Case | Shapes | ms | MB | Rounds | Files to files, ms | {growth} |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in names:
        (phase, whole, peak), (_, larger, larger_peak) = (
            measure(CASES[name], scale) for scale in (1, GROWTH)
        )
        shapes = ", ".join("x".join(map(str, shape)) for shape in CASES[name].shapes)
        cells = [name, shapes, f"{phase.seconds * 1e3:.1f}", f"{phase.bytes_sent / 1e6:.1f}"]
        cells += [str(phase.rounds), f"{whole * 1e3:.0f}"]
        cells += [f"{larger / whole:.1f}x", f"{larger_peak / peak:.1f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
