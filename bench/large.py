"""Runs that are too large or too long for the tests. Build with `cargo build --release` first.

product   two tensors of 100 million elements, with each party's peak memory
matmul    2000 x 2000, against the speed of the matrix kernel alone
busy      one party computes for ten minutes with nothing sent, and the links must stay up
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import parties
from graphs import Arrays, Builder, graph, one_op


def prepare(folder: Path, build: Callable[[Builder], str], inputs: Arrays) -> None:
    routes = [(port, port) for port in parties.free_ports(3)]
    parties.prepare(folder, graph(build, inputs), inputs, routes)


def uniform(*shape: int) -> Arrays:
    rng = np.random.default_rng(0)
    return {name: rng.uniform(-1, 1, shape) for name in "xy"}


def product(folder: Path) -> None:
    inputs = uniform(100_000_000)
    prepare(folder, one_op("multiply"), inputs)
    run = parties.run(folder, watch_memory=True)
    error = np.abs(np.load(folder / "alice/result.npy") - inputs["x"] * inputs["y"]).max()
    sent = sum(report["bytes_sent"] for report in run.reports) / 1e9
    print(f"{run.seconds:.1f} s, {sent:.2f} GB sent, error {error:.1e}")
    print(f"the largest party held {run.peak_mb / 1e3:.2f} GB")


def matmul(folder: Path) -> None:
    size = 2000
    prepare(folder, one_op("matmul"), uniform(size, size))
    seconds = parties.shares_to_shares(folder, 5).seconds
    kernel = subprocess.run(
        [parties.RELEASE / "examples/kernel_peak"], check=True, stdout=subprocess.PIPE
    )
    peak = float(kernel.stdout)
    rate = len(parties.ROLES) * size**3 / seconds / 1e9
    print(
        f"{seconds * 1e3:.0f} ms: {rate:.1f} GMAC/s, {rate / peak:.0%} of the kernel's {peak:.1f}"
    )


def busy(folder: Path) -> None:
    def inversions(count: int) -> Callable[[Builder], str]:
        def build(g: Builder) -> str:
            y = g.load("y")
            for _ in range(count):
                y = g("inv", y, on="bob")
            return g("add", g("sum", g.load("x"), on="alice"), g("max", y, on="bob"))

        return build

    def timed(place: Path, count: int) -> float:
        place.mkdir()
        prepare(place, inversions(count), uniform(1500, 1500))
        start = time.perf_counter()
        parties.run(place)
        return time.perf_counter() - start

    count = 2 * int(330 / (timed(folder / "trial", 4) / 4))
    print(f"bob was busy for {timed(folder / 'long', count):.0f} s, and the run finished")


if __name__ == "__main__":
    trials = {trial.__name__: trial for trial in (product, matmul, busy)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=trials)
    with tempfile.TemporaryDirectory() as scratch:
        trials[parser.parse_args().trial](Path(scratch))
