"""Writes the synthetic data of hospitals/, logreg/ and aggregation/, and the graph of the last."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def place(name: str) -> Path:
    (HERE / name).parent.mkdir(exist_ok=True)
    return HERE / name


def save(name: str, array: ArrayLike) -> None:
    np.save(place(name), np.asarray(array, dtype=np.float32))


def op(name: str, kind: str, *inputs: str, on: str = "secret", **attributes: Any) -> dict[str, Any]:
    return (
        {"name": name, "op": kind, "on": on} | ({"inputs": inputs} if inputs else {}) | attributes
    )


def write_graph(
    name: str, hosts: list[str], secret: dict[str, Any], ops: list[dict[str, Any]]
) -> None:
    placements = {host: {"kind": "host"} for host in hosts} | {"secret": secret}
    places = ",\n    ".join(f'"{name}": {json.dumps(kind)}' for name, kind in placements.items())
    lines = ",\n    ".join(map(json.dumps, ops))
    place(name).write_text(
        '{\n  "moose": 1,\n  "fixed": {"integer": 12, "fraction": 16},\n'
        f'  "placements": {{\n    {places}\n  }},\n  "ops": [\n    {lines}\n  ]\n}}\n'
    )


def hospitals() -> None:
    for hospital, count in ("north", 40), ("south", 25), ("west", 35):
        ages = rng.integers(20, 90, count)
        pressures = 100 + 0.5 * ages + rng.normal(0, 10, count)
        rows = [f"{age},{pressure:.1f}\n" for age, pressure in zip(ages, pressures, strict=True)]
        place(f"hospitals/{hospital}/patients.csv").write_text("age,systolic\n" + "".join(rows))


def logreg() -> None:
    rows = 200
    x = rng.normal(size=(rows + 8, 6))
    labels = x @ [2, -1, 0.5, 1.5, -2, 0] + rng.normal(0, 0.5, len(x)) > 0
    for owner, columns in ("alice", x[:, :3]), ("bob", x[:, 3:]):
        save(f"logreg/{owner}/columns.npy", columns[:rows])
        save(f"logreg/{owner}/new.npy", columns[rows:])
    np.save(place("logreg/alice/labels.npy"), labels[:rows])


def aggregation() -> None:
    sites = [f"site{n}" for n in range(10)]
    for site in sites:
        save(f"aggregation/{site}/update.npy", rng.normal(0.5, 1, 8))
    ops = [op(f"{site}_update", "load", on=site, key="update.npy", bound=16) for site in sites]
    ops += [
        op("updates", "stack", *(load["name"] for load in ops)),
        op("total", "sum", "updates", axis=0),
        op("saved", "save", "total", on="server", key="total.npy"),
    ]
    secret = {"kind": "additive", "parties": sites}
    write_graph("aggregation/graph.json", [*sites, "server"], secret, ops)


if __name__ == "__main__":
    hospitals()
    logreg()
    aggregation()
