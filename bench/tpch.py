"""TPC-H as three processes with TLS, from Parquet to Parquet, with each answer checked by DuckDB.

    python bench/tpch.py --scale 1 [QUERY ...]
    python bench/tpch.py --scale 1 --predict       only plans, and prints the predicted bytes

Run it where the wheel is installed. Any two tables that a query joins have different owners.
The data comes from tpchgen-cli.
"""

import argparse
import datetime
import inspect
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import parties
import pymoose as pm


class Table(NamedTuple):
    owner: str
    #: A column is `name:type`, where a number is that of the bytes of a text.
    columns: str
    unique: list[str]


TABLES = {
    "lineitem": Table(
        "alice",
        "l_orderkey:int l_partkey:int l_suppkey:int l_linenumber:int l_quantity:decimal "
        "l_extendedprice:decimal l_discount:decimal l_tax:decimal l_returnflag:1 l_linestatus:1 "
        "l_shipdate:date l_commitdate:date l_receiptdate:date l_shipinstruct:25 l_shipmode:10 "
        "l_comment:44",
        ["l_orderkey", "l_linenumber"],
    ),
    "customer": Table(
        "alice",
        "c_custkey:int c_name:25 c_address:40 c_nationkey:int c_phone:15 c_acctbal:decimal "
        "c_mktsegment:10 c_comment:117",
        ["c_custkey"],
    ),
    "orders": Table(
        "bob",
        "o_orderkey:int o_custkey:int o_orderstatus:1 o_totalprice:decimal o_orderdate:date "
        "o_orderpriority:15 o_clerk:15 o_shippriority:int o_comment:79",
        ["o_orderkey"],
    ),
    "partsupp": Table(
        "bob",
        "ps_partkey:int ps_suppkey:int ps_availqty:int ps_supplycost:decimal ps_comment:199",
        ["ps_partkey", "ps_suppkey"],
    ),
    "nation": Table(
        "bob", "n_nationkey:int n_name:25 n_regionkey:int n_comment:152", ["n_nationkey"]
    ),
    "part": Table(
        "carol",
        "p_partkey:int p_name:55 p_mfgr:25 p_brand:10 p_type:25 p_size:int p_container:10 "
        "p_retailprice:decimal p_comment:23",
        ["p_partkey"],
    ),
    "supplier": Table(
        "carol",
        "s_suppkey:int s_name:25 s_address:40 s_nationkey:int s_phone:15 s_acctbal:decimal "
        "s_comment:101",
        ["s_suppkey"],
    ),
    "region": Table("carol", "r_regionkey:int r_name:25 r_comment:152", ["r_regionkey"]),
}
#: At scale 1. The others do not grow.
ROWS = {"lineitem": 6_001_215, "orders": 1_500_000, "partsupp": 800_000, "part": 200_000}
ROWS |= {"customer": 150_000, "supplier": 10_000}
FIXED_ROWS = {"nation": 25, "region": 5}
RECEIVER = "carol"
_TEXTS = re.findall(
    r"^-- (\d+)\n(.*?);", Path(__file__).with_suffix(".sql").read_text(), re.S | re.M
)
QUERIES: dict[int, str] = {int(number): text for number, text in _TEXTS}


def declared(table: Table) -> pm.Table:
    types = {"int": int, "decimal": pm.decimal(2), "date": datetime.date}
    pairs = (column.split(":") for column in table.columns.split())
    columns = {name: types.get(ty) or pm.text(int(ty)) for name, ty in pairs}
    return pm.Table(pm.host_placement(table.owner), columns, unique=table.unique)


def named_in(query: str) -> list[str]:
    return [name for name in TABLES if re.search(rf"\b{name}\b", query)]


def computation(query: str, is_checked: bool) -> Any:
    """The query on the tables that it names."""
    names = named_in(query)
    roles = parties.CHECKED_ROLES if is_checked else parties.ROLES
    secret = (pm.checked_placement if is_checked else pm.replicated_placement)("secret", roles)

    def body(*tables: Any) -> Any:
        with secret:
            result = pm.sql(query, None, **dict(zip(names, tables, strict=True)))
        return pm.output("result", result, pm.host_placement(RECEIVER))

    kind = inspect.Parameter.POSITIONAL_ONLY
    parameters = [inspect.Parameter(it, kind, annotation=declared(TABLES[it])) for it in names]
    body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return pm.computation(body)


def generate(folder: Path, scale: float) -> None:
    """Writes each table to its owner's folder."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for role in parties.ROLES:
        names = ",".join(name for name, table in TABLES.items() if table.owner == role)
        options = [f"--scale-factor={scale}", f"--tables={names}", f"--output-dir={folder / role}"]
        subprocess.run([generator, "parquet", "--quiet", *options], check=True)


def _are_same(found: Sequence[Sequence[Any]], expected: Sequence[Sequence[Any]]) -> bool:
    def is_same(x: Any, y: Any) -> bool:
        return bool(x == y) or (type(x) is type(y) is float and math.isclose(x, y, rel_tol=1e-9))

    return len(found) == len(expected) and all(
        all(map(is_same, ours, theirs)) for ours, theirs in zip(found, expected, strict=True)
    )


def check(folder: Path, query: str) -> int:
    """Raises unless the saved result is DuckDB's. Gives the number of its rows."""
    with duckdb.connect() as database:
        for name, table in TABLES.items():
            database.read_parquet(str(folder / table.owner / f"{name}.parquet")).create_view(name)
        ours = database.read_parquet(str(folder / RECEIVER / "result.parquet"))
        theirs = database.sql(query)
        names, found, expected = ours.columns, ours.fetchall(), theirs.fetchall()
        if names != theirs.columns:
            raise AssertionError(f"the columns are {names}, and DuckDB's are {theirs.columns}")
    # Rows that tie in the ORDER BY may come in any order.
    ending = re.findall(r"\w+", query.partition("order by")[2])
    keys = [names.index(word) for word in ending if word in names]
    in_order = ([[row[key] for key in keys] for row in rows] for rows in (found, expected))
    if not (_are_same(*in_order) and _are_same(sorted(found), sorted(expected))):
        raise AssertionError(f"the rows start {found[:3]}, and DuckDB's {expected[:3]}")
    return len(found)


def prepare(folder: Path, scale: float, data: Path | None = None) -> None:
    """Writes keys and tables. With `data`, the tables are kept there, and made only if missing."""
    data = (data or folder / "data").resolve()
    paths = [Path(table.owner, f"{name}.parquet") for name, table in TABLES.items()]
    if not all((data / path).exists() for path in paths):
        generate(data, scale)
    for path in paths:
        (folder / path.parent).mkdir(exist_ok=True)
        shutil.copy(data / path, folder / path)
    parties.prepare(folder, {}, {}, [(port, port) for port in parties.free_ports(4)])


def run(
    folder: Path, number: int, watch_memory: bool = False, is_checked: bool = False
) -> tuple[parties.Run, int]:
    """Runs a query and checks its answer. Gives the run and the number of rows."""
    (folder / RECEIVER / "result.parquet").unlink(missing_ok=True)
    computation(QUERIES[number], is_checked).save(folder / "graph.json")
    done = parties.run(folder, watch_memory=watch_memory, moose=parties.MOOSE)
    return done, check(folder, QUERIES[number])


def predict(folder: Path, number: int, scale: float, is_checked: bool) -> int:
    """The bytes that `moose inspect` says a query sends. It needs no data."""
    computation(QUERIES[number], is_checked).save(folder / "graph.json")
    rows = {name: round(count * scale) for name, count in ROWS.items()} | FIXED_ROWS
    shapes = [f"--shape={name}={rows[name]}" for name in named_in(QUERIES[number])]
    command = [str(parties.MOOSE), "inspect", "graph.json", "--json", *shapes]
    printed = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE).stdout
    return sum(int(role["bytes_sent"]) for role in json.loads(printed)["roles"].values())


def _measure(folder: Path, numbers: Sequence[int], is_checked: bool) -> None:
    print("| Query | Rows | Seconds | MB sent | Peak MB of a party |\n|---|---|---|---|---|")
    figures = []
    for number in numbers:
        done, rows = run(folder, number, watch_memory=True, is_checked=is_checked)
        sent = sum(report["bytes_sent"] for report in done.reports) / 1e6
        figures.append((done.seconds, sent, done.peak_mb))
        cells = f"{done.seconds:.1f} | {sent:,.0f} | {done.peak_mb:,.0f}"
        print(f"| {number} | {rows} | {cells} |", flush=True)
    seconds, sizes, peaks = zip(*figures, strict=True)
    print(f"| All | | {sum(seconds):.1f} | {sum(sizes):,.0f} | {max(peaks):,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("queries", nargs="*", type=int, default=list(QUERIES), metavar="QUERY")
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--data", type=Path, help="a folder that keeps the tables of this scale")
    parser.add_argument("--moose", type=Path, default=parties.MOOSE, help="the binary")
    parser.add_argument("--predict", action="store_true")
    parser.add_argument("--checked", action="store_true", help="on a checked placement")
    options = parser.parse_args()
    parties.MOOSE = options.moose.resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.predict:
            for number in options.queries:
                sent = predict(folder, number, options.scale, options.checked)
                print(f"{number}: {sent / 1e6:,.0f} MB")
        else:
            prepare(folder, options.scale, options.data)
            _measure(folder, options.queries, options.checked)


if __name__ == "__main__":
    main()
