"""Values at the ends of their types, and tables among tensors."""

import numpy as np
import pandas as pd
import pymoose as pm
import pytest
from both_ways import (
    SETTINGS,
    alice,
    assert_as_pandas,
    computation,
    dave,
    program,
    run,
    samples,
    study,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
everywhere = pytest.mark.parametrize("setting", SETTINGS)
in_secret = pytest.mark.parametrize("setting", ["members", "clients"])
LEAST, MOST = -(2**63), 2**63 - 1
#: What secret sums, differences and products take.
ROOM = 2**60


def tables(n, k=(1,), x=1.0, cost=1.0):
    """Row i of `p` matches row i of `c`. Only the first two of `p` are `ok`."""
    p, c = samples(rows=(len(n), len(k))).values()
    ids = [f"id{row}" for row in range(max(len(n), len(k)))]
    is_ok = np.arange(len(n)) < 2
    p = p.assign(id=ids[: len(n)], n=pd.array(n, "Int64"), x=x, ok=is_ok, grade="mid")
    return {"p": p, "c": c.assign(id=ids[: len(k)], k=pd.array(k, "Int64"), cost=cost)}


def result(source, setting, data):
    return run(study(program(source, pm), setting), data)["y"]


def integers(source, setting, data):
    found = result(source, setting, data)
    return np.ravel(found.dropna() if isinstance(found, pd.DataFrame) else found).tolist()


@everywhere
@pytest.mark.parametrize(
    ("source", "n", "k", "expected"),
    [
        ("p.n", [LEAST, MOST, None], [1], [LEAST, MOST]),
        ("p.n.sum()", [2**57, 2**57, 1], [1], [2**58 + 1]),
        ("p.groupby('grade').n.sum()", [ROOM, ROOM, -ROOM, -5], [1], [ROOM - 5]),
        ("p.merge(c).n.sum()", [ROOM // 2, ROOM // 2 - 1, MOST], [1, 1], [ROOM - 1]),
        ("t = p.merge(c); t.n * t.k", [2**30 - 1], [2**30 + 1], [ROOM - 1]),
        ("t = p.merge(c); t.n - t.k", [ROOM, -ROOM], [ROOM - 1, -ROOM], [0, 1]),
        ("t = p.merge(c); t.n // t.k", [MOST, LEAST], [3, 7], [LEAST // 7, MOST // 3]),
        ("t = p.merge(c); t.n[t.n > t.k]", [MOST, LEAST, 5], [LEAST, MOST, 5], [MOST]),
        ("p.merge(c).groupby('grade').k.agg(['min', 'max'])", [1, 2], [LEAST, MOST], [LEAST, MOST]),
        ("p.merge(c).sort_values('k').n.head(1)", [1, 2, 3], [MOST, LEAST, 0], [2]),
        ("p.merge(c).k.cumsum()", [1, 2, 3], [ROOM, -1, -ROOM], [-1, ROOM - 1, ROOM]),
        ("p.n[p.n.isin(c.k)]", [MOST, MOST - 1, LEAST], [MOST, 0], [MOST]),
        ("p.merge(c).k.nunique()", [1, 2, 3], [MOST, MOST - 1, LEAST], [3]),
    ],
)
def test_integers_of_any_size_are_exact(source, n, k, expected, setting):
    assert integers(source, setting, tables(n, k)) == expected


@everywhere
@pytest.mark.parametrize(
    "source",
    [
        "p.n.sum()",
        "p.groupby('grade').n.sum()",
        "p.n.cumsum()",
        "p.n * 2",
        "p.merge(c).k.sum()",
        "t = p.merge(c); t.n + t.k",
        "t = p.merge(c); (t.n * t.k).sum()",
        "t = p.merge(c); t.id[t.n * t.k > 0]",
        "(p.x * 1e19).astype(int)",
    ],
)
def test_an_integer_that_does_not_fit_fails_the_run(source, setting):
    with pytest.raises(pm.MooseError, match=r"too large|range|overflow|fit|under 2\^55"):
        result(source, setting, tables([2**62, 2**62], [2**62, 2**62]))


@everywhere
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("p[p.ok].n.sum()", [5]),
        ("p.assign(y=p.n * p.n)[p.ok].y", [4, 9]),
        ("(p.n * p.n).where(p.ok).sum()", [13]),
        ("t = p.merge(c); t.assign(y=t.n * t.k)[t.ok].y", [2, 6]),
        ("t = p.merge(c); (t.n * t.k).where(t.ok, 0).sum()", [8]),
        ("t = p.merge(c); t.assign(y=t.n + t.k)[t.k < 9].y.cumsum()", [3, 8]),
        ("t = p.merge(c[c.k < 9]); (t.n * t.k).sum()", [8]),
        ("t = p.merge(c[c.k < 9], how='left'); t.n * t.k", [2, 6]),
        ("t = p.merge(c[c.k < 9]); (t.n * 4).groupby(t.grade).sum()", [20]),
        ("t = p.merge(c); t = t[t.ok]; t.n // t.k + t.n % t.k", [2, 2]),
        ("t = p.merge(c); (t.x / t.cost)[t.ok].astype(int)", [2, 3]),
        ("t = p.merge(c); np.exp(t.x * t.cost)[t.ok].round().astype(int)", [7, 20]),
        ("t = p.merge(c); (t.x * t.cost)[t.ok].sum().round()", [5]),
        ("t = p.merge(c); t[t.ok].x.var().round(6)", [0.5]),
        ("t = p.merge(c); t = t[t.k < 9]; (t.x * t.cost).mean().round(6)", [2.5]),
        ("t = p.merge(c); t = t[t.k < 9]; t.groupby('grade').x.sum().round(6)", [5]),
    ],
)
def test_rows_that_are_absent_never_fail_a_run_nor_change_it(source, expected, setting):
    n, k = [2, 3, MOST, LEAST, MOST], [1, 2, MOST, MOST, None]
    data = tables(n, k, x=[2, 3, 1e30, -1e30, 1e30], cost=[1, 1, 1e30, 1e-30, 0])
    assert integers(source, setting, data) == expected


@in_secret
@pytest.mark.parametrize("unit", [1e-12, 1e-3, 1e15])
def test_floats_are_right_in_any_unit(unit, setting):
    def body(p, c):
        t = p.merge(c, on="id")
        t = t.assign(y=t.x * t.cost, ratio=t.x / t.cost, z=t.x + t.cost)
        functions = ["sum", "mean", "std", "min", "median"]
        return {
            "groups": t.groupby("grade").agg({name: functions for name in ["x", "y", "ratio"]}),
            "whole": t[["z", "y"]].agg(functions),
            "rows": t.assign(total=t.z.cumsum())[t.z > t.z.mean()][["total", "cost"]],
        }

    data = samples(rows=(14, 30))
    data["p"]["x"] *= unit
    data["c"]["cost"] *= unit
    found = run(study(body, setting), data)
    for name, expected in body(**data).items():
        expected = expected.sort_values("total") if name == "rows" else expected
        np.testing.assert_allclose(found[name].to_numpy(float), expected.to_numpy(float), rtol=1e-9)


@everywhere
@pytest.mark.parametrize(
    "source",
    [
        "p.merge(c, on='id', how='outer')[['x', 'cost']]",
        "c.groupby('id').cost.sum().reset_index(drop=True)",
        "lib.concat([p.id, c.id]).nunique()",
    ],
)
def test_keys_may_be_longer_than_their_text_could_travel(source, setting):
    data = {name: t.assign(id="x" * 500 + t.id) for name, t in samples().items()}
    assert_as_pandas(source, setting, data)


@pytest.mark.parametrize("owner", [alice, dave])
def test_wide_texts_are_keys_of_groups(owner):
    t = pd.DataFrame({"name": ["é" * 100, "b", "é" * 100, "b", "c"], "n": range(5)})
    table = pm.Table(owner, {"name": pm.text(256), "n": int})
    found = run(computation(lambda t: t.groupby("name").n.sum().nlargest(3), t=table), {"t": t})
    assert found["y"].n.to_dict() == {"b": 4, "c": 4, "é" * 100: 2}


@everywhere
def test_a_text_that_is_too_long_to_travel_fails_the_run_only_if_its_row_may_be_there(setting):
    data = tables([1, 2, 3])
    data["p"]["town"] = ["a", "b", "c" * 17]
    with pytest.raises(pm.MooseError, match='"town"'):
        result("p.town", setting, data)
    assert result("p[p.ok].town", setting, data).town.tolist() == ["a", "b"]


@everywhere
@pytest.mark.parametrize(
    "source",
    [
        "none * 2 + some",
        "np.sqrt(none - 5)",
        "some / none",
        "none / (some - some + 1)",
        "np.maximum(none, some)",
        "none > 0",
        "none != some",
        "np.isnan(none)",
        "np.where(np.isnan(none), some, none)",
        "np.where(some > 0, none, 1.0)",
        "np.stack([none, some]) + 1",
        "np.stack([none, some])[1]",
        "none * np.ones(3)",
        "p.x - none",
        "p.x.fillna(none + 1)",
        "p[p.x > none].id",
    ],
)
def test_a_null_aggregate_is_nan_among_tensors(source, setting):
    assert_as_pandas(f"none, some = p[p.n > 99].x.mean(), c.cost.mean(); {source}", setting)


@everywhere
@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize(
    "source",
    [
        "p[['n', 'x', 'town']].describe()",
        "p.merge(c, how='outer').groupby('kind').x.agg(['sum', 'std', 'median', 'nunique'])",
        "p[['n']].merge(c[['k']].head(2), how='cross')",
        "p[['n', 'x']].fillna(0).to_numpy()",
        "p.x.mean() + c.k.sum()",
    ],
)
def test_tables_of_no_row_and_of_one(source, rows, setting):
    assert_as_pandas(source, setting, samples(rows=(rows, rows)))


@everywhere
def test_columns_feed_a_loop(setting):
    def body(p, c):
        t = p.merge(c, on="id").dropna(subset=["x", "cost"])

        def step(_, w):
            x, y = t.x.to_tensor(), t.cost.to_tensor()
            return w - (x * w - y) @ x / (t.x * t.x).sum() / 2

        w = pm.fori_loop(0, 3, step, 0.0)
        return {"w": w, "rest": (t.cost - t.x * w).mean()}

    data = samples()
    found = run(study(body, setting), data)
    t = data["p"].merge(data["c"], on="id").dropna(subset=["x", "cost"])
    w = t.x @ t.cost / (t.x @ t.x) * 7 / 8
    assert np.allclose([found["w"], found["rest"]], [w, (t.cost - t.x * w).mean()], rtol=1e-9)


def test_a_table_cannot_depend_on_what_a_loop_carries():
    def body(p, c):
        return pm.fori_loop(0, 3, lambda _, limit: p[p.x > limit].x.mean(), 0.0)

    with pytest.raises(pm.MooseError, match="a loop cannot hold tables"):
        study(body).trace()


@pytest.mark.parametrize("source", ["ffill() + p.x) // 2", "transform('min') + p.x) % 2"])
def test_what_lies_under_a_null_fails_no_quotient(source):
    assert_as_pandas(f"(p.groupby('id').n.{source}", "clients")
