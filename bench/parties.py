"""Runs a graph as a `moose run --role` process for each party, with TLS. Linux only."""

import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

RELEASE = Path(
    os.environ.get("CARGO_TARGET_DIR", Path(__file__).parent.parent / "target"), "release"
)
MOOSE = Path(os.environ.get("MOOSE", RELEASE / "moose")).resolve()
ROLES = ("alice", "bob", "carol")
CHECKED_ROLES = (*ROLES, "dave")
THREADS = max(1, len(os.sched_getaffinity(0)) // len(ROLES))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@dataclass(frozen=True)
class Run:
    reports: list[Any]
    seconds: float  # from starting the processes until the last has gone
    peak_mb: float  # of the largest party


@dataclass(frozen=True)
class Phase:
    seconds: float
    bytes_sent: int
    rounds: int


def roles_in(folder: Path) -> tuple[str, ...]:
    placements = json.loads((folder / "graph.json").read_text())["placements"]
    return CHECKED_ROLES if CHECKED_ROLES[-1] in placements else ROLES


def prepare(
    folder: Path, graph: dict[str, Any], inputs: Mapping[str, Any], routes: list[tuple[int, int]]
) -> None:
    """Writes the graph, data and keys. A route is a dialled port and the one behind it."""
    for name, value in inputs.items():
        owner = folder / ("alice" if name == "x" else "bob")
        owner.mkdir(exist_ok=True)
        np.save(owner / f"{name}.npy", np.ascontiguousarray(value))
    (folder / "graph.json").write_text(json.dumps(graph))
    addresses = [
        f"{role}=127.0.0.1:{dialled}"
        for role, (dialled, _) in zip(CHECKED_ROLES, routes, strict=False)
    ]
    subprocess.run([MOOSE, "init", *addresses], cwd=folder, check=True, capture_output=True)
    text = (folder / "cluster.toml").read_text()
    for dialled, behind in routes:
        text = text.replace(f':{dialled}"\n', f':{dialled}"\nlisten = "127.0.0.1:{behind}"\n')
    (folder / "cluster.toml").write_text(text)


def peak_mb(pid: int) -> float:
    """The most that a live process has held. `wait4` would also count its parent at the fork."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return max((int(line.split()[1]) * 1024 / 1e6 for line in lines if "VmHWM" in line), default=0)


def run(folder: Path, *options: str, watch_memory: bool = False, moose: Path = MOOSE) -> Run:
    def start(role: str) -> subprocess.Popen[bytes]:
        command = ["run", "graph.json", "--role", role, "--report", f"{role}.json", *options]
        return subprocess.Popen([moose, *command], cwd=folder, stdout=subprocess.DEVNULL)

    roles = roles_in(folder)
    begin, peak = time.perf_counter(), 0.0
    parties = [start(role) for role in reversed(roles)]
    while watch_memory and (live := [party for party in parties if party.poll() is None]):
        peak = max(peak, *(peak_mb(party.pid) for party in live))
        time.sleep(max(0.0005, (time.perf_counter() - begin) / 500))
    if any([party.wait() for party in parties]):
        raise ChildProcessError("a party failed")
    seconds = time.perf_counter() - begin
    return Run([json.loads((folder / f"{role}.json").read_text()) for role in roles], seconds, peak)


def files_to_files(folder: Path, runs: int, *builds: Path) -> list[Phase]:
    """Fresh processes with default options, for each build of Moose. The builds take turns."""
    timed = [[run(folder, moose=build).reports for build in builds] for _ in range(runs)]
    return [median(each) for each in zip(*timed, strict=True)]


def shares_to_shares(folder: Path, runs: int) -> Phase:
    """The middle of `runs` runs in the same processes, after a warm-up."""
    reports = run(folder, f"--benchmark={runs + 1}", f"--threads={THREADS}").reports
    return median([[each["compute"] for each in one] for one in zip(*reports, strict=True)][1:])


def median(timed: Sequence[list[Any]]) -> Phase:
    """The median over some runs, each with the figures of every party, of the slowest party."""
    return Phase(
        statistics.median(max(party["seconds"] for party in each) for each in timed),
        sum(party["bytes_sent"] for party in timed[0]),
        max(party["rounds"] for party in timed[0]),
    )
