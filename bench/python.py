"""What Python costs. Run it where the wheel is installed: `python bench/python.py [MOOSE]`.

MOOSE is the binary to compare with, by default the release build's.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pymoose as pm

alice, bob, carol = map(pm.host_placement, ["alice", "bob", "carol"])
secret = pm.replicated_placement("secret", [alice, bob, carol])
runtime = pm.LocalMooseRuntime([alice, bob, carol])
Function = Callable[[pm.Expression, pm.Expression], pm.Expression]


def computation(function: Function) -> pm.Computation:
    def body(
        x: Annotated[pm.Expression, pm.Argument(alice, pm.float64)],
        y: Annotated[pm.Expression, pm.Argument(bob, pm.float64)],
    ) -> pm.Expression:
        with secret:
            return pm.output("z", function(x, y), carol)

    return pm.computation(body, fixed=pm.fixed(12, 16))


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def chain(length: int, x: pm.Expression, y: pm.Expression) -> pm.Expression:
    for _ in range(length // 2):
        x = x + y - y
    return x


def tiny() -> None:
    run = partial(runtime.evaluate_computation, computation(pm.mul), {"x": [1.0], "y": [2.0]})
    times = sorted(seconds(run) * 1e3 for _ in range(1000))
    print(f"one product, traced and run: median {times[500]:.2f} ms, p99 {times[990]:.2f} ms")


def chains() -> None:
    for length in (25_000, 50_000, 100_000, 200_000):
        start = time.perf_counter()
        traced = pm.trace(computation(partial(chain, length)))
        tracing = time.perf_counter() - start
        running = seconds(partial(runtime.evaluate_computation, traced, {"x": [1.0], "y": [2.0]}))
        print(f"chain of {length:7,} ops: trace {tracing:.2f} s, plan and run {running:.2f} s")


def large(moose: str, name: str, function: Function, shape: tuple[int, ...]) -> None:
    comp, (x, y) = computation(function), np.random.default_rng(0).uniform(-1, 1, (2, *shape))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for owner, key, value in [("alice", "x", x), ("bob", "y", y)]:
            (folder / owner).mkdir()
            np.save(folder / owner / key, value)
        comp.save(folder / "graph.json")
        command = [moose, "run", str(folder / "graph.json")]
        ways: list[Callable[[], object]] = [
            partial(runtime.evaluate_computation, comp, {"x": x, "y": y}),
            partial(subprocess.run, command, check=True, capture_output=True),
        ]
        turns = [[seconds(way) for way in ways] for _ in range(7)]
    ours, theirs = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{name}: Python {ours:.3f} s, command {theirs:.3f} s, ratio {ours / theirs:.2f}")


def interruption() -> None:
    def endless(x: pm.Expression, y: pm.Expression) -> pm.Expression:
        for _ in range(200):
            x = pm.tanh(x @ y)
        return x

    sent: list[float] = []

    def interrupt() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    threading.Timer(2, interrupt).start()
    try:
        runtime.evaluate_computation(computation(endless), dict.fromkeys("xy", np.eye(1500)))
    except KeyboardInterrupt:
        print(f"Ctrl-C: control is back after {time.perf_counter() - sent[0]:.3f} s")


def main() -> None:
    moose = sys.argv[1] if sys.argv[1:] else str(Path(__file__).parents[1] / "target/release/moose")
    tiny()
    chains()
    large(moose, "sigmoid(x * y), 1,000,000 values", lambda x, y: pm.sigmoid(x * y), (10**6,))
    large(moose, "x @ y, 1024 square", pm.dot, (1024, 1024))
    interruption()


if __name__ == "__main__":
    main()
