"""Health, metrics, signals, replicas and `moose doctor`."""

import re
import signal
import socket
import threading
import time

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from raw_client import RawClient, field, fields, greet_once
from servers import LINEAR, SERVERS, Cluster, goes_on, graph, op, summary, until


@pytest.fixture
def cluster(moose, tmp_path):
    with Cluster(moose, tmp_path) as cluster:
        yield cluster


def assert_all_right(load):
    result = summary(load)
    assert result["right"] == result["runs"] > 0, result


def test_metrics_count_runs_failures_and_bytes(cluster):
    bob, *_ = cluster.serve()
    lines = [bob.audit(cluster.query()) for _ in range(2)]
    cluster.write_graph(graph([*LINEAR, op("more", "negative", "secret", "y")]), "other.json")
    cluster.refusal(graph="other.json")
    bob.wait_for("run", 3)
    assert bob.metric("moose_runs_total") == 3
    assert bob.metric("moose_failures_total", kind="unapproved") == 1
    assert bob.metric("moose_run_seconds_bucket", le="+Inf") == 2
    assert bob.metric("moose_run_seconds_sum") == pytest.approx(sum(n["seconds"] for n in lines))
    assert bob.metric("moose_sent_bytes_total") == sum(line["bytes_sent"] for line in lines)


def test_a_draining_server_says_so_and_finishes_what_it_has(cluster):
    bob, *_ = cluster.serve()
    with (
        grpc.insecure_channel(bob.monitor, [("grpc.enable_http_proxy", 0)]) as channel,
        RawClient(cluster) as client,
    ):
        health = HealthStub(channel)
        assert health.Check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            health.Check(HealthCheckRequest(service="other"))
        over_tls = client.lines["bob"].unary("/grpc.health.v1.Health/Check", field(1, b""))
        assert fields(over_tls)[1] == HealthCheckResponse.SERVING
        changes = health.Watch(HealthCheckRequest(), timeout=60)
        assert next(changes).status == HealthCheckResponse.SERVING and bob.get("/health")

        stalled = client.start()
        until(lambda: bob.metric("moose_running_runs") == 1)
        bob.process.terminate()
        assert next(changes).status == HealthCheckResponse.NOT_SERVING
        with pytest.raises(OSError, match="503"):
            bob.get("/health")
        assert "it is stopping" in client.start()["bob"].abort()
        assert bob.process.poll() is None
        stalled["bob"].end()
        assert bob.process.wait(60) == 0 and bob.wait_for("stopped")["abandoned"] == 0


def test_a_restart_of_each_server_in_turn_fails_no_run(cluster):
    cluster.serve()
    load = cluster.endless_load()
    for role in SERVERS:
        goes_on(old := cluster.servers[role])
        old.process.terminate()
        assert old.process.wait(60) == 0
        cluster.serve(roles=[role])
    goes_on(cluster.servers["bob"])
    assert_all_right(load)


@pytest.mark.parametrize("victim", SERVERS)
def test_service_resumes_after_a_kill_or_a_freeze(cluster, victim):
    cluster.serve()
    witness = cluster.servers["carol" if victim == "bob" else "bob"]
    load = cluster.endless_load()
    goes_on(witness)
    cluster.servers[victim].kill()
    cluster.serve(roles=[victim])
    goes_on(witness)
    cluster.servers[victim].process.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    cluster.servers[victim].process.send_signal(signal.SIGCONT)
    goes_on(witness)
    result = summary(load)
    assert result["wrong"] == 0 and result["runs"] - result["right"] <= 6, result


def test_a_key_rotates_with_no_failed_run(cluster):
    cluster.add_key("carol", "next.key")
    old = cluster.certificate("keys/carol.key")
    bob, carol, dave = cluster.serve()
    load = cluster.endless_load()
    goes_on(bob)
    (cluster.folder / "next.key").rename(cluster.folder / "keys/carol.key")
    carol.reload()
    goes_on(bob)
    cluster.edit(f"{old}, ", "")
    for server in bob, carol, dave:
        server.reload()
    goes_on(bob)
    assert_all_right(load)
    cluster.query()


def test_a_reload_approves_graphs_and_revokes_certificates(cluster):
    (cluster.folder / "models").mkdir()
    cluster.add_key("alice", "lost.key")
    servers = [cluster.launch(role, "--data", role, graphs=["models"]) for role in SERVERS]
    assert "does not serve" in cluster.refusal()
    cluster.write_graph(graph(LINEAR), "models/a.json")
    for server in servers:
        server.reload()
    cluster.query()
    with RawClient(cluster, key="lost.key") as connected:
        cluster.edit(f", {cluster.certificate('lost.key')}", "")
        servers[0].reload()
        assert "certificate of nobody" in connected.start()["bob"].abort()

    (cluster.folder / "models/a.json").write_text("{")
    servers[0].process.send_signal(signal.SIGHUP)
    assert "a.json" in servers[0].wait_for("the reload failed, and nothing has changed")["error"]
    cluster.query()


def test_replicas_behind_a_load_balancer_meet_and_cover_for_each_other(cluster):
    replicas = {}
    for role in SERVERS:
        ports = [cluster.spare.pop() for _ in range(2)]
        replicas[role] = [
            cluster.serve("--listen", f"127.0.0.1:{port}", roles=[role])[0] for port in ports
        ]
        cluster.balance(role, ports)
    for _ in range(4):
        cluster.query()
    load = cluster.load("--runs", 100_000, "--until-eof", "--clients", 6)
    for pair in replicas.values():
        for replica in pair:
            goes_on(replica, 5)
    replicas["bob"][0].process.terminate()
    replicas["carol"][1].kill()
    goes_on(replicas["carol"][0])
    result = summary(load)
    assert result["wrong"] == 0 and result["runs"] - result["right"] <= 6, result
    cluster.query()


def test_the_doctor_measures_good_links_and_names_what_is_wrong(moose, cluster):
    def report(*options):
        done = moose("doctor", "--role", "alice", *options, cwd=cluster.folder, check=False)
        return done.returncode, dict(re.findall(r"^(\w+) at \S+ (.*)", done.stdout, re.MULTILINE))

    cluster.serve()
    status, links = report()
    figures = r"ok: Moose [\d.]+, serving, round trip [\d.]+ ms, sends at [1-9]\d* Mbit/s"
    assert (
        status == 0 and [bool(re.fullmatch(figures, links[role])) for role in SERVERS] == [True] * 3
    )

    cluster.add_key("alice", "stranger.key", into="forged.toml")
    assert (
        "does not list the caller's"
        in report("--key", "stranger.key", "--cluster", "forged.toml")[1]["bob"]
    )

    # An empty label is not a name, so the lookup fails without asking anyone.
    cluster.edit(f"127.0.0.1:{cluster.ports['bob']}", "bad..invalid:1")
    cluster.edit(f":{cluster.ports['dave']}", f":{cluster.spare.pop()}")
    cluster.edit(f":{cluster.ports['carol']}", f":{cluster.ports['bob']}")
    status, links = report()
    assert status == 1 and "name lookup failed" in links["bob"]
    assert "presented a certificate" in links["carol"] and "Connection refused" in links["dave"]


def test_another_version_is_named(moose, cluster):
    greeting = field(1, 99) + field(2, b"9.9.9") + field(3, field(1, bytes(16)))
    with socket.create_server(("127.0.0.1", cluster.ports["bob"])) as listener:
        newer = threading.Thread(
            target=greet_once, args=(listener, cluster.folder / "keys/bob.key", greeting)
        )
        newer.start()
        done = moose("doctor", "--role", "alice", cwd=cluster.folder, check=False)
        newer.join()
    assert "the versions differ: it runs Moose 9.9.9 (protocol 99)" in done.stdout
