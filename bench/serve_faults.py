"""Random faults against servers under load, each host in its own network namespace."""

import json
import random
import signal
import statistics
import subprocess
import threading
import time
from collections import Counter, defaultdict
from typing import Any

from serve_hosts import HOSTS, SERVERS, Site, logistic_regression, wait_until

# Some faults outlast a link's 8 seconds without an acknowledgement, and its 23 without a pong.
LONG_SECONDS = (3.2, 6.5, 13, 26)
LONG_FAULTS = ("freeze", "partition", "cut one link", "client stalls")
FAULTS = (*LONG_FAULTS, "kill", "restart", "client vanishes")
FOR_EVER = ("--runs", 2_000_000, "--until-eof")


def disturb(site: Site, fault: str, seconds: float, rng: random.Random) -> None:
    """Returns when whoever was away is back."""
    victim = rng.choice(SERVERS)
    server, others = site.servers[victim], [host for host in HOSTS if host != victim]
    if fault in ("kill", "restart"):
        server.send_signal(signal.SIGKILL if fault == "kill" else signal.SIGTERM)
        assert server.wait(90) == (-signal.SIGKILL if fault == "kill" else 0)
        assert "panicked" not in (site.folder / f"{victim}.log").read_text()
        time.sleep(seconds)
        site.serve(victim)
    elif fault == "freeze":
        server.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        server.send_signal(signal.SIGCONT)
    elif fault in ("partition", "cut one link"):
        with site.partition(victim, others if fault == "partition" else [rng.choice(others)]):
            time.sleep(seconds)
    else:
        client = site.load(*FOR_EVER, "--depth", 40, "--trace", keys=site.keys[2:])
        assert client.stdout and client.stdout.readline()
        if fault == "client stalls":
            client.send_signal(signal.SIGSTOP)
            time.sleep(seconds)
        client.kill()
        client.communicate()


def faults(site: Site, count: int = 200) -> None:
    site.isolate()
    logistic_regression(site, clients=3)
    load = site.load(*FOR_EVER, "--clients", 2, "--depth", 2, "--trace", keys=site.keys[:2])
    lines: list[Any] = []
    reader = threading.Thread(target=lambda: lines.extend(map(json.loads, load.stdout or [])))
    reader.start()

    def resumed(since: float) -> float:
        """The time until a query that began after `since` had the right answer."""
        known = len(lines)

        def ends() -> list[float]:
            fresh = (line for line in lines[known:] if line["end"] - line["seconds"] > since)
            return [line["end"] for line in fresh if line["outcome"] == "ok"]

        wait_until(lambda: bool(ends()))
        return min(ends()) - since

    rng = random.Random(0)
    plan = [(fault, seconds) for fault in LONG_FAULTS for seconds in LONG_SECONDS]
    plan += [(rng.choice(FAULTS), rng.uniform(0, 1)) for _ in range(count - len(plan))]
    rng.shuffle(plan)
    delays: dict[str, list[float]] = defaultdict(list)
    for fault, seconds in plan:
        resumed(time.time())
        known = len(lines)
        disturb(site, fault, seconds, rng)
        delays[fault].append(resumed(time.time()))
        assert all(server.poll() is None for server in site.servers.values()), "a server stopped"
        if fault.startswith("client"):
            assert all(line["outcome"] == "ok" for line in lines[known:]), "a client was disturbed"
    assert load.stdin
    load.stdin.close()
    try:
        load.wait(60)
    except subprocess.TimeoutExpired:
        raise AssertionError("a query hangs") from None
    reader.join()

    total = lines.pop()
    for fault, each in sorted(delays.items()):
        figures = f"median {statistics.median(each):.2f} s, worst {max(each):.2f} s"
        print(f"{fault:16} {len(each):3} times; service resumed in: {figures}")
    print(f"{total['runs']} queries: {total['right']} right, {total['wrong']} wrong", end="; ")
    print(f"the longest took {total['max_ms'] / 1e3:.1f} s")
    errors = Counter(line["outcome"] for line in lines if line["outcome"] != "ok")
    print(f"{sum(n for error, n in errors.items() if 'in doubt' in error)} in doubt")
    print("MB and open files:", {role: site.footprint(role) for role in SERVERS})
    assert total["wrong"] == 0 and max(map(max, delays.values())) < 5
