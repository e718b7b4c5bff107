"""Real servers on loopback, with a model to query."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, suppress

import numpy as np
from prometheus_client.openmetrics.parser import text_string_to_metric_families

#: The fourth member of each placement, when the tests run on checked ones.
FOURTH = ["zoe"] if "MOOSE_CHECKED" in os.environ else []
SERVERS = ["bob", "carol", "dave", *FOURTH]
FEATURES = 100
WEIGHT_BYTES = 8 * (FEATURES * 50 + 50)
# Two planes of shares, and room for the matrix once it is packed.
RESIDENT_BYTES = 2 * WEIGHT_BYTES + 10 * FEATURES * 50


def op(name, kind, on="secret", *inputs, **attributes):
    return {"name": name, "op": kind, "on": on, "inputs": list(inputs), **attributes}


def graph(ops, parties=SERVERS):
    placements = {host: {"kind": "host"} for host in ["alice", *parties]}
    placements["secret"] = {
        "kind": "checked" if len(parties) == 4 else "replicated",
        "parties": parties,
    }
    fixed = {"integer": 12, "fraction": 16}
    return {"moose": 2, "fixed": fixed, "placements": placements, "ops": ops}


LINEAR = [
    op("x", "load", "alice", key="x.npy"),
    op("w", "load", "bob", key="model.npz#w", resident=True),
    op("b", "load", "bob", key="model.npz#b", resident=True),
    op("xw", "matmul", "secret", "x", "w"),
    op("y", "add", "secret", "xw", "b"),
    op("out", "save", "alice", "y", key="y.npy"),
]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def free_ports(count):
    with ExitStack() as stack:
        servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        return [stack.enter_context(each).getsockname()[1] for each in servers]


class Server:
    def __init__(self, command, folder, log, monitor):
        self.path, self.monitor = log, f"127.0.0.1:{monitor}"
        with log.open("w") as output:
            command = [*command, "--monitor", self.monitor]
            self.process = subprocess.Popen(command, cwd=folder, stderr=output)

    def log(self, message):
        lines = self.path.read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["message"] == message]

    def wait_for(self, message, count=1):
        until(lambda: len(self.log(message)) >= count)
        return self.log(message)[count - 1]

    def audit(self, run):
        return until(lambda: [entry for entry in self.log("run") if entry["run"] == run])[0]

    def reload(self):
        count = len(self.log("reloaded"))
        self.process.send_signal(signal.SIGHUP)
        self.wait_for("reloaded", count + 1)

    def get(self, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.monitor}{path}", timeout=30) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics"))
        samples = [sample for family in families for sample in family.samples]
        return sum(each.value for each in samples if (each.name, each.labels) == (name, labels))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """alice only dials, unless she computes. bob has the model."""

    def __init__(self, moose, folder, addressed=SERVERS):
        self.moose, self.folder, self.stack = moose, folder, ExitStack()
        self.servers, self.logs = {}, []
        self.spare = free_ports(40)
        self.ports = {role: self.spare.pop() for role in addressed}
        roles = [f"{role}=127.0.0.1:{port}" for role, port in self.ports.items()]
        moose("init", *roles, *([] if "alice" in addressed else ["alice"]), cwd=folder)
        for role in "alice", "bob":
            (folder / role).mkdir()
        self.write_graph(graph(LINEAR, addressed))
        self.write_model(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()
        assert not any("panicked" in log.read_text() for log in self.logs)

    def write_graph(self, content, name="graph.json"):
        (self.folder / name).write_text(json.dumps(content))

    def write_model(self, seed):
        rng = np.random.default_rng(seed)
        self.w, self.b = rng.uniform(-1, 1, (FEATURES, 50)), rng.uniform(-9, 9, 50)
        np.savez(self.folder / "bob/new.npz", w=self.w, b=self.b)
        (self.folder / "bob/new.npz").rename(self.folder / "bob/model.npz")

    def edit(self, old, new, into="cluster.toml"):
        text = (self.folder / "cluster.toml").read_text()
        assert old in text
        (self.folder / into).write_text(text.replace(old, new))

    def certificate(self, key):
        text = (self.folder / key).read_text()
        return '"""\n' + text[text.index("-----BEGIN CERT") :].replace("\r", "") + '"""'

    def add_key(self, role, key, into="cluster.toml"):
        self.moose("keygen", role, "--key", key, cwd=self.folder)
        first = self.certificate(f"keys/{role}.key")
        self.edit(first, f"{first}, {self.certificate(key)}", into)

    def launch(self, role, *options, graphs=("graph.json",)):
        self.logs.append(self.folder / f"{role}-{len(self.logs)}.log")
        command = [self.moose.path, "serve", "--role", role, *graphs, *map(str, options)]
        server = self.servers[role] = Server(command, self.folder, self.logs[-1], self.spare.pop())
        self.stack.callback(server.kill)
        return server

    def serve(self, *options, roles=SERVERS, **keywords):
        servers = [self.launch(role, *options, **keywords) for role in roles]
        for server in servers:
            server.wait_for("serving")
        return servers

    def run(self, x, *options, graph="graph.json", check=False):
        np.save(self.folder / "alice/x.npy", x)
        (self.folder / "alice/y.npy").unlink(missing_ok=True)
        return self.moose("run", graph, "--role", "alice", *options, cwd=self.folder, check=check)

    def query(self, *options, rows=1, **keywords):
        """Checks one answer, and gives the run's id."""
        x = np.random.default_rng(rows).uniform(-1, 1, (rows, FEATURES))
        done = self.run(x, *options, check=True, **keywords)
        assert np.abs(np.load(self.folder / "alice/y.npy") - x @ self.w - self.b).max() < 1e-3
        return re.search(r"^run (\w{32})$", done.stderr, re.MULTILINE)[1]

    def refusal(self, *options, x=None, **keywords):
        done = self.run(np.ones((1, FEATURES)) if x is None else x, *options, **keywords)
        assert done.returncode == 1 and not (self.folder / "alice/y.npy").exists(), done.stderr
        return done.stderr

    def load(self, *options, keys=("keys/alice.key",)):
        """Starts clients that keep their connections."""
        inputs = np.random.default_rng(1).uniform(-1, 1, (64, 1, FEATURES))
        np.savez(self.folder / "cases.npz", inputs=inputs, outputs=inputs @ self.w + self.b)
        tool = self.moose.path.parent / "examples/serve_load"
        command = [tool, "graph.json", "cases.npz", *map(str, options), "--keys", *keys]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, cwd=self.folder, **pipes)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def endless_load(self, *options):
        return self.load("--runs", 100_000, "--until-eof", "--clients", 2, "--depth", 3, *options)

    def balance(self, role, ports):
        """A plain TCP load balancer at the role's address, which takes live replicas in turn."""
        listener = self.stack.enter_context(socket.create_server(("127.0.0.1", self.ports[role])))
        self.stack.callback(listener.shutdown, socket.SHUT_RDWR)

        def pump(source, sink):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        def forward(caller):
            for _ in ports:
                ports.append(port := ports.pop(0))
                with suppress(OSError):
                    replica = socket.create_connection(("127.0.0.1", port))
                    for ends in (caller, replica), (replica, caller):
                        threading.Thread(target=pump, args=ends, daemon=True).start()
                    return

        def accept():
            with suppress(OSError):
                while True:
                    forward(listener.accept()[0])

        threading.Thread(target=accept, daemon=True).start()


def summary(load):
    return json.loads(load.communicate(timeout=120)[0].splitlines()[-1])


def goes_on(server, runs=30):
    """Waits until a server has finished some more runs."""
    before = server.metric("moose_run_seconds_count")
    until(lambda: server.metric("moose_run_seconds_count") >= before + runs)
