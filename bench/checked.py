"""Times the workloads on a checked placement beside a replicated one, as processes with TLS.

Run `bench/run --help` once, which builds Moose and installs what the workloads need. Then:

    PYTHONPATH=bench/peers .venv-spu/bin/python bench/checked.py [NAME...]
"""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import parties
from graphs import GRAPHS, NARROW, graph
from workloads import WORKLOADS, uniform

LARGE = {
    "mul_10m": ("mul_1m", uniform(10, 10_000_000, names="xy")),
    "relu_10m": ("relu_1m", uniform(100, 10_000_000)),
}
HEADINGS = ["Cold ms", "Cold MB", "Warm ms", "Warm MB", "Rounds"]
# Any right run of these workloads is well within this, and one with a wrong share is not.
TOLERANCE = 0.01


def measure(name: str, roles: Sequence[str], runs: int) -> list[float]:
    """A figure for each of the headings."""
    base, draw = LARGE.get(name) or (name, WORKLOADS[name].draw)
    workload = replace(WORKLOADS[base], draw=draw)
    inputs = workload.inputs()
    with tempfile.TemporaryDirectory() as scratch:
        folder, routes = Path(scratch), [(port, port) for port in parties.free_ports(len(roles))]
        parties.prepare(folder, graph(GRAPHS[base], inputs, NARROW, roles), inputs, routes)
        [cold] = parties.files_to_files(folder, runs, parties.MOOSE)
        warm = parties.shares_to_shares(folder, runs)
        found = np.load(folder / "alice/result.npy")
    np.testing.assert_allclose(found, workload.expected(inputs), TOLERANCE, TOLERANCE)
    phases = [(phase.seconds * 1e3, phase.bytes_sent / 1e6) for phase in (cold, warm)]
    return [*phases[0], *phases[1], warm.rounds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*GRAPHS, *LARGE])
    parser.add_argument("--runs", type=int, default=5, help="timed runs, cold and again warm")
    arguments = parser.parse_args()
    print(f"| Workload | {' | Ratio | '.join(HEADINGS)} | Ratio |\n|---|{'--:|' * 10}")
    ratios = {}
    for name in arguments.names:
        three, four = (
            measure(name, roles, arguments.runs) for roles in (parties.ROLES, parties.CHECKED_ROLES)
        )
        ratios[name] = np.divide(four, three)
        figures = zip(four, [1, 2, 1, 2, 0], ratios[name], strict=True)
        cells = (f"{value:,.{digits}f} | {ratio:.2f}x" for value, digits, ratio in figures)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    if standard := [ratios[name] for name in ratios if name in GRAPHS]:
        means = map(statistics.geometric_mean, zip(*standard, strict=True))
        print(f"| Geometric mean of {len(standard)} |{''.join(f' | {it:.2f}x |' for it in means)}")


if __name__ == "__main__":
    main()
