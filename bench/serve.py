"""Trials of `moose serve`. Run `cargo build --release --bins --examples` first. Linux only.

speed     a logistic regression on 100 features: one row at a time, then many clients at once
soak      10,000 runs from 32 clients, with each server's memory and open files
faults    200 random faults under load; needs the right to make network namespaces
resnet    ResNet-18 with round trips of 20 ms; needs that right too, and --model
"""

import argparse
import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from serve_faults import faults
from serve_hosts import SERVERS, Site, logistic_regression, wait_until


def show(title: str, figures: dict[str, float]) -> None:
    latency = f"p50 {figures['p50_ms']:.2f} ms, p99 {figures['p99_ms']:.2f} ms"
    if "cpu_ms" in figures:
        latency += f", {figures['cpu_ms']:.2f} ms of CPU each"
    print(f"{title}: {figures['runs']} right, {figures['per_second']:.0f} a second, {latency}")


def speed(site: Site) -> None:
    logistic_regression(site, clients=32)
    site.measure("--runs", 2)
    wait_until(lambda: len(site.log("bob", "run")) == 2)
    first, second = (line["bytes_sent"] for line in site.log("bob", "run"))
    print(f"bob sent {first} bytes, then {second}; his 101 weights are {101 * 8} bytes")
    show("one at a time", site.measure("--runs", 2000))
    show("32 at once, from 1 client", site.measure("--runs", 10_000, "--depth", 32))
    show("32 at once, from 32 clients", site.measure("--runs", 10_000, "--clients", 32))


def soak(site: Site) -> None:
    logistic_regression(site, clients=32)
    load = site.load("--runs", 10_000, "--clients", 32, "--trace")
    for done, line in enumerate(load.stdout or [], 1):
        if done % 1000 == 900:
            print(done, "runs; MB and open files:", {s: site.footprint(s) for s in SERVERS})
        figures = json.loads(line)
    assert figures["right"] == 10_000, figures
    show("32 clients", figures)


def resnet(site: Site, model: Path) -> None:
    site.isolate(delay_ms=5)
    site.moose("bob", "import", model / "model.onnx", "-o", ".", "--parties", ",".join(SERVERS))
    site.make_keys(clients=1)
    (pictures,), expected = np.load(model / "inputs.npz").values(), np.load(model / "expected.npy")
    np.savez(site.folder / "cases.npz", inputs=pictures[:, None], outputs=expected[:, None])
    for role in SERVERS:
        site.serve(role)
    print(site.moose("bob", "doctor", "--role", "bob"), end="")
    load = site.load("--runs", 3, "--trace", "--tolerance", 0.05)
    *queries, _ = map(json.loads, load.communicate(timeout=1800)[0].splitlines())
    assert [query["outcome"] for query in queries] == ["ok"] * 3, queries
    wait_until(lambda: all(len(site.log(role, "run")) == 3 for role in SERVERS))
    for at, query in enumerate(queries):
        lines = {role: site.log(role, "run")[at] for role in SERVERS}
        sent = ", ".join(f"{role} {line['bytes_sent'] / 1e6:.1f}" for role, line in lines.items())
        rounds = max(line["rounds"] for line in lines.values())
        print(f"query {at + 1}: {query['seconds']:.1f} s, {rounds} rounds, MB sent: {sent}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("trial", choices=["speed", "soak", "faults", "resnet"])
    parser.add_argument("--model", type=Path, help="the resnet18 folder from export_models.py")
    arguments = parser.parse_args()
    if arguments.trial == "resnet" and not arguments.model:
        parser.error("resnet needs --model")
    with ExitStack() as stack:
        if arguments.trial == "resnet":
            resnet(Site(stack), arguments.model.resolve())
        else:
            {"speed": speed, "soak": soak, "faults": faults}[arguments.trial](Site(stack))
