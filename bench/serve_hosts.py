"""Three servers and their clients as real processes, on loopback or in network namespaces."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[1] / "target"), "release")
MOOSE = Path(os.environ.get("MOOSE", RELEASE / "moose")).resolve()
SERVERS = ("bob", "carol", "dave")
HOSTS = ("alice", *SERVERS)
Process = subprocess.Popen[str]


def shell(command: str) -> None:
    subprocess.run(command.split(), check=True, capture_output=True)


class Site:
    """A folder with keys, and the processes that run in it. alice is the client."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.prefix: dict[str, list[str]] = {host: [] for host in HOSTS}
        self.ips = dict.fromkeys(HOSTS, "127.0.0.1")
        self.servers: dict[str, Process] = {}

    def start(self, host: str, *command: object, **options: Any) -> Process:
        words = [*self.prefix.get(host, []), *map(str, command)]
        process: Process = subprocess.Popen(words, cwd=self.folder, text=True, **options)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def isolate(self, delay_ms: float = 0) -> None:
        """Gives each host a namespace, joined only to a bridge in another. A link's delay applies
        in each direction, so a round trip between two hosts takes four times as long."""
        tools = ["ip", "nft", *(["vde_switch", "wirefilter"] if delay_ms else [])]
        if missing := [tool for tool in tools if not shutil.which(tool)]:
            packages = "iproute2, nftables, vde-switch and vde-wirefilter"
            sys.exit(f"not run: it needs {', '.join(missing)}; Debian has them in {packages}")
        for host in "bridge", *HOSTS:
            space = f"moose-{os.getpid()}-{host}"
            try:
                shell(f"ip netns add {space}")
            except subprocess.CalledProcessError as error:
                cause = error.stderr.decode().strip()
                sys.exit(f"not run: it needs the right to make network namespaces ({cause})")
            self.stack.callback(shell, f"ip netns delete {space}")
            self.prefix[host] = ["ip", "netns", "exec", space]
        self.on("bridge", "ip link add net up type bridge")
        for number, host in enumerate(HOSTS, 1):
            self.ips[host] = f"10.77.0.{number}"
            peer = f"peer name eth0 netns {self.prefix[host][-1]}"
            self.on("bridge", f"ip link add {host} up type veth {peer}")
            self.on(host, f"ip address add {self.ips[host]}/24 dev eth0", "ip link set eth0 up")
            self.on(host, "nft add table ip faults")
            self.on(host, "nft add chain ip faults cut { type filter hook input priority 0 ; }")
            if delay_ms:
                self.delay(host, delay_ms)
            else:
                self.on("bridge", f"ip link set {host} master net")

    def delay(self, host: str, milliseconds: float) -> None:
        near, far, hub = f"{host}-near", f"{host}-far", self.folder / f"{host}.vde"
        self.on("bridge", f"ip link add {host}-net up type bridge")
        self.on("bridge", f"ip link set {host} master {host}-net")
        for tap, bridge in (near, f"{host}-net"), (far, "net"):
            self.on("bridge", f"ip tuntap add {tap} mode tap")
            self.on("bridge", f"ip link set {tap} up master {bridge} txqueuelen 20000")
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        self.start("bridge", "vde_switch", "--hub", "--tap", near, "--sock", hub, **quiet)
        wait_until(lambda: (hub / "ctl").exists())
        self.start("bridge", "wirefilter", "-v", f"{hub}:tap://{far}", "-d", milliseconds, **quiet)

    def on(self, host: str, *commands: str) -> None:
        for command in commands:
            shell(" ".join([*self.prefix[host], command]))

    @contextmanager
    def partition(self, host: str, others: list[str]) -> Iterator[None]:
        """Silently drops every packet between a host and some others."""
        for other in others:
            for here, there in (host, other), (other, host):
                self.on(here, f"nft add rule ip faults cut ip saddr {self.ips[there]} drop")
        yield
        for each in host, *others:
            self.on(each, "nft flush chain ip faults cut")

    def moose(self, host: str, *arguments: object) -> str:
        return self.start(host, MOOSE, *arguments, stdout=subprocess.PIPE).communicate()[0]

    def make_keys(self, clients: int) -> None:
        """Writes the cluster file, in which each client has its own certificate."""
        with ExitStack() as held:
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in SERVERS]
            ports = dict(zip(SERVERS, (each.getsockname()[1] for each in free), strict=True))
        self.moose("alice", "init", *(f"{s}={self.ips[s]}:{port}" for s, port in ports.items()))
        self.keys = [f"keys/alice{number}.key" for number in range(clients)]
        for key in self.keys:
            command = [str(MOOSE), "keygen", "alice", "--key", key]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        texts = [(self.folder / key).read_text() for key in self.keys]
        certificates = json.dumps([text[text.index("-----BEGIN CERT") :] for text in texts])
        with (self.folder / "cluster.toml").open("a") as cluster:
            cluster.write(f"\n[roles.alice]\ncertificates = {certificates}\n")

    def log(self, role: str, message: str) -> list[Any]:
        lines = (self.folder / f"{role}.log").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["message"] == message]

    def serve(self, role: str, threads: int = 1) -> None:
        command = [MOOSE, "serve", "--role", role, "graph.json", "--threads", threads]
        # One client has up to 32 queries under way, and each must be allowed to fail.
        command += ["--max-range-faults", 1000]
        with (self.folder / f"{role}.log").open("w") as log:
            self.servers[role] = self.start(role, *command, stderr=log)
        wait_until(lambda: bool(self.log(role, "serving")))

    def load(self, *options: object, keys: list[str] | None = None, **pipes: Any) -> Process:
        command = [MOOSE.parent / "examples/serve_load", "graph.json", "cases.npz", *options]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | pipes
        return self.start("alice", *command, "--keys", *(keys or self.keys), **pipes)

    def measure(self, *options: object) -> Any:
        before = self.processor_seconds()
        figures = json.loads(self.load(*options).communicate(timeout=1800)[0])
        assert figures["right"] == figures["runs"], figures
        return figures | {"cpu_ms": (self.processor_seconds() - before) * 1e3 / figures["runs"]}

    def processor_seconds(self) -> float:
        """What the servers, and the clients that have ended, have used."""
        stats = [Path(f"/proc/{server.pid}/stat").read_text() for server in self.servers.values()]
        ticks = sum(int(count) for stat in stats for count in stat.split()[13:15])
        return ticks / os.sysconf("SC_CLK_TCK") + sum(os.times()[2:4])

    def footprint(self, role: str) -> tuple[float, int]:
        """A server's resident megabytes and open files."""
        process = Path(f"/proc/{self.servers[role].pid}")
        kilobytes = re.findall(r"VmRSS:\s*(\d+)", (process / "status").read_text())[0]
        return round(int(kilobytes) / 1e3, 1), len(list((process / "fd").iterdir()))


def wait_until(condition: Callable[[], bool], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def logistic_regression(site: Site, clients: int) -> None:
    """Serves a model of 100 features, and writes single-row cases with NumPy's answers."""

    def op(name: str, kind: str, on: str, *inputs: str, **attributes: Any) -> dict[str, Any]:
        return {"name": name, "op": kind, "on": on, "inputs": inputs, **attributes}

    ops = [
        op("x", "load", "alice", key="x.npy"),
        op("w", "load", "bob", key="model.npz#w", resident=True),
        op("b", "load", "bob", key="model.npz#b", resident=True),
        op("xw", "matmul", "secret", "x", "w"),
        op("score", "add", "secret", "xw", "b"),
        op("p", "sigmoid", "secret", "score"),
        op("out", "save", "alice", "p", key="p.npy"),
    ]
    placements: dict[str, Any] = {host: {"kind": "host"} for host in HOSTS}
    placements["secret"] = {"kind": "replicated", "parties": SERVERS}
    fixed = {"integer": 12, "fraction": 16}
    graph = {"moose": 1, "fixed": fixed, "placements": placements, "ops": ops}
    (site.folder / "graph.json").write_text(json.dumps(graph))
    (site.folder / "bob").mkdir()
    site.make_keys(clients)
    rng = np.random.default_rng(0)
    x, w, b = rng.normal(size=(1000, 1, 100)), rng.normal(0, 0.2, 100), rng.normal(size=1)
    np.savez(site.folder / "bob/model.npz", w=w, b=b)
    np.savez(site.folder / "cases.npz", inputs=x, outputs=1 / (1 + np.exp(-(x @ w + b))))
    for role in SERVERS:
        site.serve(role)
