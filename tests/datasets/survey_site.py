"""Three real servers on loopback that keep data sets, with firms and an analyst."""

import json
import shutil
import sqlite3
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pymoose as pm
from servers import FOURTH, Server, free_ports, until

KEEPERS = ["p1", "p2", "p3", *FOURTH]
FIRMS = ["firm1", "firm2", "firm3", "firm4"]
analyst = pm.host_placement("analyst")
# Their order in the placement is not that of the alphabet, in which they take turns.
secret = pm.replicated_placement("secret", list(map(pm.host_placement, ["p2", "p3", "p1"])))
COLUMNS = {"grade": ["junior", "senior"], "pay": float}


def survey(name="pay", columns=COLUMNS, **terms):
    return pm.Dataset(name, secret, columns, **{"contributors": FIRMS, **terms})


def staff(*pay):
    return pd.DataFrame({"grade": ["junior"] * len(pay), "pay": np.array(pay, float)})


def total_of(dataset):
    @pm.computation
    def total():
        with secret:
            return pm.output("total", dataset.read()["pay"].sum(), analyst)

    return total


class Site:
    def __init__(self, moose, folder):
        self.moose, self.folder, self.stack = moose, folder, ExitStack()
        self.servers, self.files, self.logs = {}, [], []
        ports = free_ports(2 * len(KEEPERS))
        self.ports = dict(zip(KEEPERS, ports[::2], strict=True))
        self.monitors = dict(zip(KEEPERS, ports[1::2], strict=True))
        roles = [f"{role}=127.0.0.1:{port}" for role, port in self.ports.items()]
        self.command("init", *roles, "analyst", *FIRMS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()
        assert not any("panicked" in log.read_text() for log in self.logs)

    def command(self, *words, check=True):
        return self.moose(*words, cwd=self.folder, check=check)

    def refusal(self, *words):
        done = self.command(*words, check=False)
        assert done.returncode == 1, done.stderr
        return done.stderr

    def approve(self, *declared):
        for each in declared:
            self.files.append(f"{len(self.files)}.json")
            each.save(self.folder / self.files[-1])

    def serve(self, *declared, options=()):
        self.approve(*declared)
        self.start(*KEEPERS, options=options)

    def start(self, *roles, die_at="", options=()):
        """Starts or restarts servers. Past a limit on the size of files, their writes fail."""
        for role in roles:
            if role in self.servers:
                self.servers[role].kill()
            self.logs.append(self.folder / f"{role}-{len(self.logs)}.log")
            shell = f'trap "" XFSZ; ulimit -c 0; MOOSE_DIE_AT={die_at} exec "$@"'
            command = ["sh", "-c", shell, "sh", self.moose.path, "serve", "--role", role]
            command += [*self.files, *map(str, options)]
            self.servers[role] = Server(command, self.folder, self.logs[-1], self.monitors[role])
            self.stack.callback(self.servers[role].kill)
        for role in roles:
            self.servers[role].wait_for("serving")

    def replace(self, lost):
        """Starts a server again with an empty disk and a new key, which the others learn of."""
        self.servers[lost].kill()
        shutil.rmtree(self.folder / lost)
        key, cluster = self.folder / f"keys/{lost}.key", self.folder / "cluster.toml"

        def certificate():
            return "-----BEGIN CERT" + key.read_text().split("-----BEGIN CERT")[1]

        old = certificate()
        key.unlink()
        self.command("keygen", lost)
        cluster.write_text(cluster.read_text().replace(old, certificate()))
        self.start(lost)
        for role in set(KEEPERS) - {lost}:
            self.servers[role].reload()

    def client(self, role, **options):
        return pm.Client(role, self.folder / "cluster.toml", **options)

    def submit(self, dataset, **tables):
        return [self.client(firm).submit(dataset, table) for firm, table in tables.items()]

    def total(self, dataset):
        return round(float(self.client("analyst").run(total_of(dataset))["total"]), 3)

    def listing(self, role, name="pay"):
        done = self.command("datasets", "list", name, "--role", role, "--json")
        return json.loads(done.stdout)[0]

    def receipts(self, name="pay"):
        """Each contributor's, once the servers have settled all and agree."""
        until(lambda: not any(self.listing(it, name)["summary"]["in_doubt"] for it in KEEPERS))
        first, *others = (
            {it["slot"]: it["receipt"] for it in self.listing(role, name)["changes"]}
            for role in KEEPERS
        )
        assert all(each == first for each in others)
        return first

    def copy_disk(self, role, name):
        return shutil.copytree(self.folder / role, self.folder / name)

    def shares(self, role):
        """The two planes of each stored word, as a thief of the disk has them now."""
        copy = self.copy_disk(role, f"stolen-{len(list(self.folder.glob('stolen-*')))}")
        query = """select file from parts join changes on change = number
            where key = 'values 1' order by slot"""
        with closing(sqlite3.connect(copy / "moose.db")) as database:
            files = [file for (file,) in database.execute(query)]
        planes = [it[16 + int.from_bytes(it[12:16], "little") : -32] for it in files]
        return np.hstack([np.frombuffer(it, np.uint64).reshape(2, -1) for it in planes])
