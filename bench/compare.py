"""Runs the workloads on Moose and on SPU, back to back on the same inputs.

docs/performance.md gives the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import parties
from graphs import GRAPHS, Builder, graph
from workloads import WORKLOADS

Result = dict[str, Any]
Routes = list[tuple[int, int]]
SLOW_LINK = {"round_trip_ms": 20, "megabits_per_second": 1000}


@contextmanager
def links(slow: bool) -> Iterator[Routes]:
    """For each party, the port that others dial and the one that it listens on."""
    # SPU's parties listen on consecutive ports. These are below those that the system hands out.
    behind = [19530, 19531, 19532]
    routes = list(zip(parties.free_ports(3) if slow else behind, behind, strict=True))
    with ExitStack() as stack:
        if slow:
            pairs = [f"{dialled}:{target}" for dialled, target in routes]
            relay = parties.RELEASE / "examples/slow_link"
            command = [*map(str, (relay, *SLOW_LINK.values())), *pairs]
            proxy = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(proxy.kill)
            assert proxy.stdout and proxy.stdout.readline(), "the link did not start"
        yield routes


def idle_mb() -> float:
    """What a party holds for a run of almost nothing."""
    with tempfile.TemporaryDirectory() as scratch, links(slow=False) as routes:

        def nothing(g: Builder) -> str:
            return g.load("x")

        inputs = {"x": np.zeros(1)}
        parties.prepare(Path(scratch), graph(nothing, inputs), inputs, routes)
        return max(parties.run(Path(scratch), watch_memory=True).peak_mb for _ in range(3))


def moose(name: str, args: argparse.Namespace, idle: float) -> Result:
    inputs = WORKLOADS[name].inputs()
    expected = WORKLOADS[name].expected(inputs)
    with tempfile.TemporaryDirectory() as scratch, links(args.slow_link) as routes:
        folder = Path(scratch)
        parties.prepare(folder, graph(GRAPHS[name], inputs, args.ring), inputs, routes)
        if args.describe_link:
            with open(folder / "cluster.toml", "a") as cluster:
                cluster.writelines(["[link]\n", *(f"{k} = {v}\n" for k, v in SLOW_LINK.items())])
        phase = parties.shares_to_shares(folder, args.runs)
        whole = statistics.median(parties.run(folder).seconds for _ in range(3))
        peak = parties.run(folder, watch_memory=True).peak_mb
        error = np.abs(np.load(folder / "alice/result.npy") - expected)
    return {
        **vars(phase),
        "files_to_files": whole,
        "memory": max(0, peak - idle),
        "error": float((error / np.maximum(1, np.abs(expected))).max()),
    }


def spu(name: str, args: argparse.Namespace) -> Result:
    command = [sys.executable, str(Path(__file__).parent / "peers/spu_bench.py"), name, "--json"]
    command += [f"--runs={args.runs}", f"--ring={args.ring}"]
    command += ["--set", "runtime.fxp_fraction_bits=16"] if args.ring == 64 else []
    with links(args.slow_link) as routes:
        command += ["--addresses", *(f"127.0.0.1:{dialled}" for dialled, _ in routes)]
        result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    sizes = zip(result["peak_rss_mb"], result["idle_rss_mb"], strict=True)
    return {
        "seconds": result["median_seconds"],
        "bytes_sent": result["bytes_sent"],
        "memory": max(peak - idle for peak, idle in sizes),
        "error": result["max_scaled_error"],
    }


HEADER = """\
| Workload | ms | SPU ms | Ratio | MB | SPU MB | Rounds | Memory MB | SPU memory | Error | SPU error | Files to files, ms |
|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|"""  # noqa: E501


def row(name: str, ours: Result, theirs: Result | None) -> str:
    def both(key: str, scale: float, style: str) -> list[str]:
        return [format(each[key] * scale, style) if each else "" for each in (ours, theirs)]

    cells = [f"`{name}`", *both("seconds", 1e3, ",.1f")]
    cells += [f"{theirs['seconds'] / ours['seconds']:.1f}x" if theirs else ""]
    cells += [*both("bytes_sent", 1e-6, ",.2f"), str(ours["rounds"]), *both("memory", 1, ".0f")]
    cells += [*both("error", 1, ".1e"), f"{ours['files_to_files'] * 1e3:,.0f}"]
    return f"| {' | '.join(cells)} |"


def chart(ratios: dict[str, float]) -> str:
    left, scale, height = 140, 400 / max(ratios.values()), 20 * len(ratios) + 40
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="18" font-weight="bold">Times as fast as SPU</text>',
    ]
    for index, name in enumerate(sorted(ratios, key=ratios.__getitem__, reverse=True)):
        y, width = 30 + 20 * index, round(ratios[name] * scale)
        parts += [
            f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{name}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="15" fill="#2f6f9f"/>',
            f'<text x="{left + width + 6}" y="{y + 12}">{ratios[name]:.0f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: all of {', '.join(GRAPHS)}")
    add("--runs", type=int, default=9, help="timed runs after one warm-up (default: 9)")
    add("--ring", type=int, choices=(64, 128), default=64, help="128 is each one's default type")
    add("--slow-link", action="store_true", help="20 ms round trips, and 1 Gbit/s each way")
    add("--describe-link", action="store_true", help="put that link in Moose's cluster file")
    add("--no-spu", action="store_true", help="time Moose alone")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--chart", type=Path, metavar="FILE", help="also draw the ratios here, as SVG")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(GRAPHS):
        parser.error(f"no workload is called {', '.join(unknown)}")

    print(HEADER, flush=True)
    idle, results = idle_mb(), {}
    for name in args.workloads or GRAPHS:
        ours, theirs = moose(name, args, idle), None if args.no_spu else spu(name, args)
        results[name] = {"moose": ours, "spu": theirs}
        print(row(name, ours, theirs), flush=True)
    if pairs := [(each["moose"], each["spu"]) for each in results.values() if each["spu"]]:
        speed, size = (
            statistics.geometric_mean(theirs[key] / ours[key] for ours, theirs in pairs if ours)
            for key in ("seconds", "bytes_sent")
        )
        print(f"\nGeometric means: {speed:.1f}x as fast as SPU, with 1/{size:.1f} of its bytes.")
    if args.chart and pairs:
        ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in pairs if ours]
        args.chart.write_text(chart(dict(zip(results, ratios, strict=True))))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
