"""Clients that stall, replay or send nonsense get a refusal, and others are still served."""

import os
import random
import re
import socket
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from raw_client import Line, RawClient, data, field, fields, framed
from servers import FEATURES, Cluster, until

CASES = int(os.environ.get("MOOSE_FUZZ_CASES", 400))
RUN = "/moose.v1.Party/Run"


@pytest.fixture
def cluster(moose, tmp_path):
    with Cluster(moose, tmp_path) as cluster:
        cluster.add_key("alice", "bad.key")
        yield cluster
        cluster.query()


def admitted(server):
    return server.metric("moose_running_runs") + server.metric("moose_queued_runs")


def is_quiet(server):
    return admitted(server) == 0


def take_places(client, count):
    for _ in range(count):
        assert all(1 in fields(next(stream)) for stream in client.start().values()), "no hello"


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"Vm(?:HWM|RSS):\s*(\d+)", status)[1]) << 10


def test_a_run_id_works_once_and_only_on_its_own_connection(cluster):
    cluster.serve()
    with RawClient(cluster, "bad.key") as client, RawClient(cluster, "bad.key") as again:
        first = client.start(start := client.new_start())
        assert all(stream.control() for stream in first.values())
        for replayer in client, again:
            assert all(
                "run id has been used" in each.abort() for each in replayer.start(start).values()
            )
        for stream in first.values():
            stream.end()
        until(lambda: is_quiet(cluster.servers["bob"]))
        assert "run id has been used" in client.start(start)["bob"].abort()


def test_a_client_can_neither_join_a_run_nor_submit_a_graph(cluster):
    bob, *_ = cluster.serve()
    with RawClient(cluster, "bad.key") as client:
        line = client.lines["bob"]
        assert "nor joined one as a server" in line.open(RUN, role=b"alice", join=bytes(16)).abort()
        assert (
            "with the certificate of alice" in line.open(RUN, role=b"carol", join=bytes(16)).abort()
        )
        text = (cluster.folder / "graph.json").read_bytes()
        assert line.unary("/moose.v1.Party/Submit", field(1, text), role=b"alice") is None
        assert "takes no graphs from alice" in bob.wait_for("refused", 3)["reason"]


def test_a_client_that_stalls_is_dropped(cluster):
    servers = cluster.serve("--max-idle", 2, "--max-wait", 2)
    with RawClient(cluster, "bad.key") as client:
        silent, begun, partial = client.start(), client.agreed(), client.start(roles=["dave"])
        assert "--max-idle" in silent["carol"].abort() and "--max-idle" in begun["carol"].abort()
        assert "--max-wait" in partial["dave"].abort()
    until(lambda: all(map(is_quiet, servers)))


def test_one_client_cannot_take_every_slot_or_the_whole_queue(cluster):
    bob, *_ = cluster.serve("--max-runs", 2, "--max-client-runs", 1, "--max-queue", 2)
    cluster.add_key("alice", "third.key")
    for server in cluster.servers.values():
        server.reload()
    with RawClient(cluster, "bad.key") as client, RawClient(cluster, "third.key") as other:
        take_places(client, 2)
        assert "its half of the queue of 2 (--max-queue)" in client.start()["bob"].abort()
        until(lambda: (bob.metric("moose_running_runs"), bob.metric("moose_queued_runs")) == (1, 1))
        cluster.query()
        until(lambda: all(admitted(server) == 2 for server in cluster.servers.values()))
        take_places(other, 2)
        until(lambda: bob.metric("moose_queued_runs") == 2)
        assert "--max-queue" in cluster.refusal()
    until(lambda: all(map(is_quiet, cluster.servers.values())))


def test_connections_are_limited_and_strangers_who_hold_still_keep_nobody_out(cluster):
    bob, *_ = cluster.serve("--max-connections", 3)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(Line(cluster.ports["bob"], cluster.folder / "bad.key").socket)
        assert "3 connections (--max-connections)" in cluster.refusal("--key", "bad.key")
        assert "--max-connections" in bob.wait_for("refused")["reason"]
        for _ in range(400):
            stack.enter_context(socket.create_connection(("127.0.0.1", cluster.ports["bob"])))
        cluster.query("--connect-timeout", 5)


def test_oversized_and_malformed_frames_end_only_their_own_run(cluster):
    bob, *_ = cluster.serve()
    cluster.query()
    before = peak_bytes(bob)
    with RawClient(cluster, "bad.key") as client:
        hello, seeds, _ = client.opening()
        cases = [
            (b"\0\xff\xff\xff\xff", "link to bob broke"),
            (framed(data(bytes(2 << 20))), "link to bob broke"),
            (framed(b"\x12\xff\xff\xff\xff\x0f"), "link to bob broke"),
            (framed(seeds), "out of turn"),
            (framed(hello) + framed(field(5, 1)), "out of turn"),
            (
                framed(hello) + framed(data(bytes(1 << 16), more=1)) * 64,
                "more than the plan allows",
            ),
            (framed(hello) + framed(data(b"", step=7)) * 4000, "more than the plan allows"),
            (framed(hello) + framed(data(b"[" * 10_000)), "malformed description"),
        ]
        for raw, reason in cases:
            streams = client.start()
            streams["bob"].write(raw)
            for role in "carol", "dave":
                streams[role].send(*client.opening())
            assert reason in streams["bob"].abort()
        for shape, reason in [
            ((2**26, FEATURES), "--max-input"),
            ((0, 2**33), "--max-input"),
            ((2**63, 2**63), "2^34 elements"),
        ]:
            streams = client.start()
            for stream in streams.values():
                stream.send(*client.opening(shape))
            assert reason in streams["bob"].abort()
        assert "names no graph" in client.start(b"\xff" * 9)["bob"].abort()
        assert "every host" in client.start(field(1, client.digest))["bob"].abort()
    assert peak_bytes(bob) - before < 32 << 20


def mutated(rng, raw):
    raw = bytearray(raw)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(len(raw) + 1)
        new = rng.choice([rng.randbytes(1), b"", b"\xff" * 5, b"9" * rng.randrange(12), raw[:at]])
        raw[at : at + rng.choice([0, 1, 1, 9])] = new
    return bytes(raw)


def shares(rng):
    """For each server, shares of random words that agree, addressed to every early step."""
    seed0, seed1, rest = rng.randbytes(16), rng.randbytes(16), rng.randbytes(8 * FEATURES)
    parts = [(seed0, seed1), (rest, seed1), (rest, seed0)]
    frames = [[data(part, step) for step in range(8) for part in pair] for pair in parts]
    # The first judge also waits for a share of whether the client's own checks passed.
    frames[1] += [data(bytes(16), step) for step in range(8, 24)]
    return frames


def test_fuzzed_frames_cause_no_panic_hang_or_growth(cluster):
    servers = cluster.serve("--max-range-faults", 2 * CASES)
    cluster.query()
    before, rng = [peak_bytes(server) for server in servers], random.Random(7)
    with RawClient(cluster, "bad.key") as client:
        # Unchanged, these shares get as far as the range check.
        streams = client.agreed()
        for stream, own in zip(streams.values(), shares(rng), strict=True):
            stream.send(*own)
        assert "a check failed" in streams["carol"].abort()
        for _ in range(CASES):
            target = rng.choice(["start", "bytes", "opening", "shares"])
            start = mutated(rng, client.new_start()) if target == "start" else None
            streams = client.agreed() if target == "shares" else client.start(start)
            frames = shares(rng) if target == "shares" else [client.opening()] * 3
            if target in ("opening", "shares"):
                own = rng.choice(frames)
                at = rng.randrange(len(own))
                own[at] = mutated(rng, own[at])
            for stream, own in zip(streams.values(), frames, strict=True):
                raw = b"".join(map(framed, own))
                stream.write(mutated(rng, raw) if target == "bytes" else raw)
            time.sleep(0.005)
            for stream in streams.values():
                stream.end()
            for stream in streams.values():
                list(stream)
    until(lambda: all(map(is_quiet, servers)))
    assert all(
        peak_bytes(each) - peak < 48 << 20 for each, peak in zip(servers, before, strict=True)
    )
    outcomes = Counter(line["outcome"] for line in servers[1].log("run"))
    assert outcomes["ok"] == 1 and {"refused", "protocol", "lost"} <= set(outcomes)
