"""Graphs and clusters on disk, as a user would write them."""

import json
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
ROLES = ["alice", "bob", "carol"]
NARROW = {"integer": 12, "fraction": 16}


def op(name, kind, on="secret", *inputs, **attributes):
    return {"name": name, "op": kind, "on": on, "inputs": list(inputs), **attributes}


def graph(ops, fixed=NARROW, hosts=ROLES):
    placements = {host: {"kind": "host"} for host in hosts}
    placements["secret"] = {"kind": "replicated", "parties": ROLES}
    return {"moose": 2, "placements": placements, "ops": ops} | ({"fixed": fixed} if fixed else {})


def product(**load_w):
    return [
        op("x", "load", "alice", key="x.npy"),
        op("w", "load", "bob", key="w.npy", **load_w),
        op("y", "matmul", "secret", "x", "w"),
        op("z", "relu", "secret", "y"),
        op("out", "save", "alice", "z", key="z.npy"),
    ]


def write(folder, content=None, **files):
    """Writes graph.json, and each `role_name` as role/name.npy."""
    if content is not None:
        (folder / "graph.json").write_text(json.dumps(content, indent=1))
    for name, value in files.items():
        role, key = name.split("_", 1)
        (folder / role).mkdir(exist_ok=True)
        np.save(folder / role / f"{key}.npy", value)


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Parties:
    """Real processes in one folder, which are ended when the test is."""

    def __init__(self, moose, folder, clients=()):
        self.moose, self.folder, self.started = moose, folder, []
        self.ports = dict(zip(ROLES, free_ports(3), strict=True))
        addresses = [f"{role}=127.0.0.1:{port}" for role, port in self.ports.items()]
        moose("init", *addresses, *clients, cwd=folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.started:
            process.kill()
            process.communicate()

    def start(self, role, *options, graph="graph.json"):
        command = [self.moose.path, "run", graph, "--role", role, *map(str, options)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.started.append(subprocess.Popen(command, cwd=self.folder, **pipes))
        return self.started[-1]

    def run(self, roles=ROLES):
        """The exit status and stderr of each role."""
        processes = {role: self.start(role, "--report", f"{role}.json") for role in roles}
        return {role: finish(process) for role, process in processes.items()}


def finish(process, timeout=120):
    _, errors = process.communicate(timeout=timeout)
    assert "panicked" not in errors, errors
    return process.returncode, errors
