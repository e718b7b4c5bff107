"""`pm.sql` against DuckDB."""

import datetime
import os
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pymoose as pm
import pytest
from both_ways import alice, bob, carol, computation, dave, erin, run, secret
from sql_samples import TABLES, RandomQuery, answer, assert_same_rows, sample

LINES = Path(__file__).with_name("sql_cases.sql").read_text().splitlines()
CASES = [line for line in LINES if line and not line.startswith("--")]
#: The owners of a, b and c, and where the query runs.
SETTINGS = {
    "members": ([alice, bob, carol], secret),
    "clients": ([dave, erin, alice], secret),
    "host": ([alice, alice, alice], alice),
}
SEEDS = range(*map(int, os.environ.get("MOOSE_SEEDS", "0..60").split("..")))


def declared(ty):
    if isinstance(ty, list):
        return ty
    plain = {it.__name__: it for it in (int, float, bool, datetime.date, datetime.datetime)}
    return (plain | {"decimal(2)": pm.decimal(2), "text(16)": pm.text(16)})[ty]


def study(function, setting="members"):
    owners, on = SETTINGS[setting]
    tables = {
        name: pm.Table(owner, {key: declared(ty) for key, ty in columns.items()}, unique=unique)
        for owner, (name, (columns, unique)) in zip(owners, TABLES.items(), strict=True)
    }
    return computation(function, on, **tables)


def query(text, setting="members", max_rows=None):
    return study(lambda a, b, c: pm.sql(text, max_rows, a=a, b=b, c=c), setting)


def assert_as_duckdb(text, tables, setting="members", max_rows=None, is_ordered=False):
    names, expected = answer(text, tables)
    found = run(query(text, setting, max_rows), tables)["y"]
    assert list(found.columns) == names
    rows = [[None if pd.isna(it) else it for it in row] for row in found.astype(object).to_numpy()]
    assert_same_rows(rows, expected, is_ordered)


@pytest.mark.parametrize("text", CASES)
def test_a_query_gives_duckdbs_names_and_rows(text):
    assert_as_duckdb(text, sample(), is_ordered=text.startswith("SELECT"))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_queries(seed):
    random = RandomQuery(seed)
    tables = sample(seed, [random.pick(0, 1, 7, 9, 9, 12, 12, 12) for _ in TABLES])
    setting = random.pick("members", "members", "clients", "host")
    print(setting, random.text)
    try:
        assert_as_duckdb(random.text, tables, setting, None, random.is_ordered)
    except pm.MooseError as error:
        if "give `max_rows=`" not in str(error):
            raise
        assert_as_duckdb(random.text, tables, setting, 400, random.is_ordered)


@pytest.mark.parametrize(
    "text",
    [
        "select id, v from a join b using (k)",
        "select id, v from a left join b on a.k = b.k and x > w",
        "select id, v from a full join b using (k)",
        "select median(w) m from a join b using (k)",
        "select sum((x - w) * (x - w)) s from a join b using (k)",
        "select id from a where exists (select * from b where b.k = a.k and v > id and w < x)",
        "select id, (select count(*) from b where b.k = a.k and w > x) n from a",
    ],
)
def test_repeats_on_both_sides_need_max_rows_and_keep_to_it(text):
    tables = sample()
    with pytest.raises(pm.MooseError, match=r"Declare `unique=`.* give `max_rows=`"):
        run(query(text), tables)
    ((pairs,),) = answer("select count(*) from a join b using (k)", tables)[1]
    assert_as_duckdb(text, tables, max_rows=pairs)
    with pytest.raises(pm.MooseError, match="max_rows"):
        run(query(text, max_rows=pairs - 1), tables)


def rounded(x, setting, places):
    owners, on = SETTINGS[setting]
    text = f"select i, round(x, {places}) r, round_even(x, {places}) e from t order by i"
    table = pm.Table(owners[0], {"i": int, "x": float})
    t = pd.DataFrame({"i": range(len(x)), "x": x})
    found = run(computation(lambda t: pm.sql(text, t=t), on, t=table), {"t": t})["y"]
    return found[["r", "e"]].to_numpy(float), duckdb.sql(text).df()[["r", "e"]].to_numpy()


@pytest.mark.parametrize("places", [1, 2, 3])
def test_an_owner_rounds_the_exact_value_of_a_float(places):
    rng = np.random.default_rng(places)
    x = rng.integers(-300_000, 300_000, 3000) / 100 / rng.integers(1, 9, 3000)
    found, expected = rounded([*x, 0.125, -2.5, 0.0, 1e15 + 0.25], "host", places)
    assert found.tolist() == expected.tolist()


def test_in_secret_a_half_within_rounding_goes_away_from_zero():
    cents = np.arange(-1001, 1001, 2) * 357
    found, _ = rounded(cents / 100 / 2, "clients", 2)
    assert np.allclose(found[:, 0], (cents + np.sign(cents)) / 200, rtol=0, atol=1e-9)


def test_a_subquery_with_several_rows_is_no_value():
    with pytest.raises(pm.MooseError):
        run(query("select id, (select v from b where k > 0) v from a"), sample())


def test_a_variance_over_a_join_keeps_its_digits_far_from_zero():
    text = "select g, var_samp(w + 1e7) v from a join b using (k) group by g"
    assert_as_duckdb(text, sample())


def test_a_table_that_is_read_twice_at_each_step_is_planned_once():
    steps = ["t0 as (select id, k from a)"] + [
        f"t{n + 1} as (select p.id, p.k + q.k - p.k k from t{n} p join t{n} q "
        f"using (id) where q.k < {n + 4})"
        for n in range(24)
    ]
    tables = sample()
    found = run(query(f"with {', '.join(steps)} select count(*) n from t24", "host"), tables)["y"]
    assert [(found["n"][0],)] == answer("select count(id) from a where k < 4", tables)[1]


def test_a_result_is_a_table_like_any_other():
    def function(a, b, c):
        totals = pm.sql(
            "select aid, sum(v) v from t group by 1 order by 2 desc, 1", t=b[b["k"] > 0]
        )
        return totals.head(3).assign(twice=lambda t: 2 * t["v"])

    text = "select aid, sum(v), 2 * sum(v) from b where k > 0 group by 1 order by 2 desc, 1 limit 3"
    found = run(study(function), sample())["y"].astype(object)
    rows = found.where(found.notna(), None).to_numpy().tolist()
    assert_same_rows(rows, answer(text, sample())[1], True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select k from a group by rollup (k)", "ROLLUP"),
        ("select k from a group by cube (k)", "CUBE"),
        ("select k from a group by grouping sets ((k), ())", "GROUPING SETS"),
        ("with recursive t as (select 1) select * from t", "RECURSIVE"),
        ("select * from a using sample 3", "SAMPLE"),
        ("select * from a tablesample (10 percent)", "SAMPLE"),
        ("select * from a limit 10%", "PERCENT"),
        ("select * from a order by k fetch first 2 rows with ties", "WITH TIES"),
        ("select * from a asof join b on a.k >= b.k", "kind of join"),
        ("select * from a positional join b", "kind of join"),
        ("select * from a, lateral (select * from b where aid = id)", "LATERAL"),
        ("select * from other.a", "schema"),
        ("select * from read_csv('a.csv')", "as a table"),
        ("select k from a union all by name select k from b", "BY NAME"),
        ("select sum(k order by id) from a", "ORDER"),
        ("select min(k, 2) from a", "min with 2 arguments"),
        ("select corr(k, x) from a", "function corr"),
        ("select random() from a", "function random"),
        ("select current_date", "CURRENT DATE"),
        ("select try_cast(k as tinyint) from a", "TRY CAST"),
        ("select s::int from a", "cast of text"),
        ("select ts - ts from b", "timestamps"),
        ("select s collate nocase from a", "COLLATE"),
        ("select k between symmetric 3 and 1 from a", "SYMMETRIC"),
        ("select 0x10", "number with letters"),
        ("select [k] from a", "ARRAY"),
        ("select k from a where k = ?", "PLACEHOLDER"),
        ("select lag(k ignore nulls) over (order by id) from a", "IGNORE NULLS"),
        ("select sum(k) over (order by id range 2 preceding) from a", "frame"),
        (
            "select sum(k) over (order by id rows unbounded preceding exclude ties) from a",
            "EXCLUDE",
        ),
        ("select (select v from b where aid = id) from a", "several rows"),
        ("select (select max(v + a.k) from b) from a", "outer column"),
        ("delete from a", "DELETE"),
        ("select 1; drop table a", "one query"),
        ("select from where", "not valid SQL"),
        ("select idd from a", "did you mean id"),
        ("select id from aa", "did you mean a"),
        ("select k from a, b", "several tables"),
        ("select id, count(*) from a group by k", "must be in GROUP BY"),
        ("select id from a where count(*) > 1", "count"),
        ("select k from a order by 2", "no column 2"),
        ("select " + "(" * 400 + "1" + ")" * 400, "recursion depth"),
    ],
    ids=lambda value: value[:40],
)
def test_what_cannot_run_is_refused_by_name(text, message):
    with pytest.raises(ValueError, match=message):
        query(text).trace()
