"""An XGBoost pipeline with text categories, asked for one row of a DataFrame at a time.

Three servers and this client are processes on loopback, with TLS, and every answer is checked. Run
`cargo build --release --workspace` first, or set `MOOSE` to another build's command.
"""

import argparse
import os
import runpy
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
from serve_hosts import MOOSE, SERVERS, Site, wait_until
from sklearn.pipeline import make_pipeline

TESTS = Path(__file__).parents[1] / "tests"
WARM_UP = 20


def measure(site: Site, trees: int, depth: int, cities: int, runs: int) -> None:
    import estimators  # type: ignore[import-not-found]
    import pymoose as pm

    frame, target = estimators.customers(5000, cities, missing=True)
    noisy = target + np.random.default_rng(0).logistic(size=len(target))
    last = estimators.booster("XGBoost", "Classifier", trees, max_depth=depth)
    pipeline = make_pipeline(estimators.prepared(estimators.one_hot()), last)
    pipeline.fit(frame, np.int64(noisy > 0))
    model = estimators.to_onnx(pipeline, frame[:1], target_opset=estimators.OPSETS)
    onnx.save(model, site.folder / "model.onnx")
    site.moose("bob", "import", "model.onnx", "-o", ".", "--parties", ",".join(SERVERS))
    site.make_keys(clients=1)
    for role in SERVERS:
        site.serve(role)

    rows = [frame[at : at + 1] for at in range(WARM_UP + runs)]
    chances, seconds = [], []
    with pm.Client("alice", site.folder / "cluster.toml", site.folder / site.keys[0]) as client:
        query, before = client.prepare(site.folder / "graph.json"), site.processor_seconds()
        started = time.process_time()
        for row in rows:
            start = time.perf_counter()
            chances.append(client.run(query, row)["output_probability"][0])
            seconds.append(time.perf_counter() - start)
        own = (time.process_time() - started) / len(rows)
        used = (site.processor_seconds() - before) / len(rows)
    error = np.abs(chances - pipeline.predict_proba(frame[: len(rows)])).max()
    assert error < 1e-4, error

    wait_until(lambda: all(len(site.log(role, "run")) == len(rows) for role in SERVERS))
    last_runs = [site.log(role, "run")[-1] for role in SERVERS]
    median, slow = np.quantile(seconds[WARM_UP:], [0.5, 0.99]) * 1e3
    rounds, sent = max(it["rounds"] for it in last_runs), sum(it["bytes_sent"] for it in last_runs)
    print(f"{trees} trees of depth {depth}, {cities + 3} categories; largest error {error:.0e}")
    print(f"p50 {median:.1f} ms, p99 {slow:.1f} ms; the client's CPU {own * 1e3:.1f} ms")
    print(f"the servers: {used * 1e3:.1f} ms of CPU, {rounds} rounds, {sent / 1e3:.0f} kB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in ("trees", 100), ("depth", 6), ("cities", 30), ("runs", 500):
        parser.add_argument(f"--{name}", type=int, default=default)
    settings = vars(parser.parse_args())
    sys.path.insert(0, str(TESTS / "onnx"))
    os.environ["MOOSE"] = str(MOOSE)
    runpy.run_path(str(TESTS / "python/conftest.py"))
    with ExitStack() as stack:
        measure(Site(stack), **settings)
