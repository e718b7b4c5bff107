"""Differential privacy: what `private` gives, how far one unit moves it, and what is refused.

Noise comes from the operating system. At an epsilon of a million, that of a total whose scale is
under 0.01 is zero but with probability under 1e-40.
"""

import datetime
import re

import numpy as np
import pandas as pd
import pymoose as pm
import pytest
from graphs import write
from relations import graph_of, load

alice, bob, carol, dave = HOSTS = [pm.host_placement(n) for n in ("alice", "bob", "carol", "dave")]
secret = pm.replicated_placement("secret", HOSTS[:3])
EXACT = 1e6

PEOPLE = {"id": int, "ward": ["A", "B", "C"], "smokes": bool, "bmi": float, "age": int}
VISITS = {"id": int, "kind": ["x", "y"], "cost": int, "dose": float, "day": datetime.date}
RNG = np.random.default_rng(18)
P = pd.DataFrame(
    {
        "id": range(12),
        "ward": ["A"] * 6 + ["B"] * 5 + [None],
        "smokes": RNG.random(12) < 0.5,
        "bmi": [*RNG.uniform(10, 50, 11), None],
        "age": RNG.integers(0, 99, 12),
    }
)
# All visits of a person are alike, so it does not matter which a cap keeps.
IDS = np.repeat([0, 1, 2, 6, 7, 11, 50], [5, 1, 2, 4, 1, 2, 3])
V = pd.DataFrame({"id": IDS, "kind": np.where(IDS % 2, "x", "y"), "cost": IDS + 2, "dose": IDS / 4})
V = V.assign(day=pd.Timestamp("2024-01-31")).sample(frac=1, random_state=1)


def people(owner=alice, **terms):
    return pm.Table(owner, PEOPLE, **{"unique": "id", "pad_to": 16, "unit": "id"} | terms)


def visits(owner=bob, **terms):
    return pm.Table(owner, VISITS, **{"pad_to": 40, "unit": "id"} | terms)


def study(query, left=None, right=None):
    """The computation that gives dave what `query` makes of people and visits."""

    def traced(p, v):
        with secret:
            return pm.output("out", query(p, v), dave)

    traced.__annotations__ = {"p": left or people(), "v": right or visits()}
    return pm.computation(traced)


def run(computation, p=P, v=V):
    return pm.LocalMooseRuntime(HOSTS).evaluate_computation(computation, {"p": p, "v": v})["out"]


@pytest.mark.parametrize("owner", [alice, dave])
def test_every_group_is_released_with_clipped_aggregates(owner):
    bounds = {"bmi": (15, 40), "age": (20, 60)}
    asked = {"rows": ("bmi", "size"), "n": ("bmi", "count"), "years": ("age", "sum")}
    asked |= {"total": ("bmi", "sum"), "mean": ("bmi", "mean"), "older": ("age", "mean")}
    keys = ["ward", "smokes"]

    def query(p, _):
        return p.groupby(keys).private(EXACT, bounds=bounds).agg(**asked)

    got = run(study(query, people(owner, unit=None)))
    clipped = P.assign(bmi=P.bmi.clip(15, 40), age=P.age.clip(20, 60))
    every = pd.MultiIndex.from_product([PEOPLE["ward"], [False, True]])
    expected = clipped.groupby(keys).agg(**asked).reindex(every)
    expected = expected.fillna({"mean": 27.5, "older": 40}).fillna(0)
    assert got.index.tolist() == every.tolist() and got.years.dtype == np.int64
    # That is 100 times the largest scale.
    assert np.allclose(got.to_numpy(float), expected.to_numpy(float), rtol=0, atol=0.05)


def test_a_column_gives_a_scalar_that_later_queries_can_read():
    def query(p, _):
        mean = p.age.private(EXACT, bounds=(0, 100)).mean()
        return p[p.age > mean].smokes.private(EXACT).sum()

    assert run(study(query)) == P[P.age > P.age.mean()].smokes.sum()


def test_decimals_are_summed_in_their_own_places():
    def query(p, _):
        price = (p.age / 4).astype(pm.decimal(2))
        return price.private(EXACT, bounds=(0.5, 10.25)).agg(["sum", "mean"])

    got, expected = run(study(query)), (P.age / 4).clip(0.5, 10.25)
    assert float(got["sum"][0]) == expected.sum() and np.isclose(got["mean"][0], expected.mean())


def per_person(v):
    return v.assign(cost=v.cost.clip(0, 99)).groupby("id", as_index=False).cost.sum()


def stacked(tables):
    return (pd if isinstance(tables[0], pd.DataFrame) else pm).concat(tables, ignore_index=True)


JOINS = {
    "inner": lambda p, v: p.merge(v, on="id"),
    "flipped": lambda p, v: v.merge(p, on="id", how="left"),
    "left": lambda p, v: p.merge(v, on="id", how="left"),
    "outer": lambda p, v: p.merge(v, on="id", how="outer"),
    "semi": lambda p, v: p[p.id.isin(v.id)].assign(cost=1),
    "anti": lambda p, v: p[~p.id.isin(v.id)].assign(cost=1),
    "grouped": lambda p, v: p.merge(per_person(v), on="id", how="left"),
    "first": lambda p, v: v.drop_duplicates("id").merge(p, on="id"),
    "stacked": lambda p, v: stacked([v, v[v.cost > 2]]).merge(p, on="id"),
}


@pytest.mark.parametrize(
    ("join", "unit"),
    [(name, "id") for name in JOINS] + [(name, None) for name in ("inner", "left", "anti")],
)
def test_one_unit_moves_a_total_by_at_most_its_sensitivity(join, unit):
    def query(p, v):
        groups = JOINS[join](p, v).groupby("ward")
        return groups.private(EXACT, max_rows=3, bounds=(-2, 8)).cost.agg(["size", "sum"])

    computation = study(query, people(unit=unit))
    rows = JOINS[join](P, V).groupby("id").head(3)
    expected = rows.cost.clip(-2, 8).groupby(rows.ward).agg(["size", "sum"])
    first = run(computation)
    assert first.to_numpy().tolist() == [*expected.to_numpy().tolist(), [0, 0]]

    # One person comes first in the file with many large costs, and moves to another ward if he may.
    others = V[V.id != 6]
    greedy = pd.concat([V[V.id == 6].iloc[[0] * 20].assign(cost=10**17), others])
    moved = P.assign(ward=P.ward.mask(P.id == 6, "C")) if unit else P
    for p, v in [(moved, greedy), (P, others)]:
        change = (run(computation, p, v) - first).abs()
        assert change["size"].sum() <= 2 * 3 and change["sum"].sum() <= 2 * 3 * 8
        assert not change.loc["A"].any()


@pytest.mark.parametrize("owner", [bob, dave])
@pytest.mark.parametrize("function", ["std", "median", "mean"])
def test_each_units_rows_can_be_summarised_first(function, owner):
    def summary(v):
        return v.assign(dose=v.dose.clip(0, 99)).groupby("id").dose.agg(function)

    v = V.assign(dose=np.arange(len(V)) % 7)
    computation = study(
        lambda _, v: summary(v).private(EXACT, bounds=(0, 9)).sum(), None, visits(owner)
    )
    assert run(computation, v=v) == pytest.approx(summary(v).sum(), abs=0.01)


def test_a_row_stays_the_unit_when_a_join_repeats_it():
    def query(p, v):
        return (
            stacked([p.merge(v, on="id")[["ward"]], p[["ward"]]]).private(EXACT, max_rows=2).size()
        )

    computation = study(query, people(unit="row"), visits(unit=None))
    assert run(computation) == len(P) + P.id.isin(V.id).sum()


def test_the_rows_of_two_tables_are_two_units_but_one_id_is_one():
    def query(p, v):
        return stacked([p[["id"]], v[["id"]]]).private(EXACT, max_rows=1).size()

    assert run(study(query, people(unit="row"), visits(unit="row"))) == len(P) + len(V)
    nameless = V.astype({"id": "Int64"}).assign(id=lambda v: v.id.mask(v.id == 0))
    assert run(study(query), v=nameless) == len({*P.id, *V.id})


def test_a_cap_keeps_a_random_sample():
    many = pd.DataFrame({"id": np.repeat(range(200), 2), "cost": [0, 1] * 200})
    many = many.assign(kind="x", dose=0.0, day=V.day.iloc[0])
    total = study(
        lambda _, v: v.cost.private(EXACT, max_rows=1, bounds=(0, 1)).sum(),
        None,
        visits(pad_to=400),
    )
    # By Hoeffding's bound this fails with probability under 2 exp(-2 * 50^2 / 200), or 3e-11.
    assert abs(run(total, v=many) - 100) < 50


def test_noise_has_the_stated_scale_and_is_new_for_each_op():
    count = 1 << 14

    def query(p, _):
        groups = p.assign(key=p.id.astype(pd.CategoricalDtype(range(100, 100 + count)))).groupby(
            "key"
        )
        first, second = (groups.private(0.5).size() for _ in range(2))
        return pm.concat([first.rename("a"), second.rename("b")], axis=1)

    got = run(study(query))
    # A negative binomial number less another. Each of three parties adds 1/2 to their shape.
    ratio, steps, shape = (
        np.exp(-0.5 / 2),
        np.arange(1, 300),
        1 if secret.kind == "checked" else 1.5,
    )
    half = (1 - ratio) ** shape * np.cumprod([1, *(ratio * (steps + shape - 1) / steps)])
    up_to = np.cumsum(np.convolve(half, half[::-1]))
    for noise in (got.a, got.b):
        seen = np.searchsorted(np.sort(noise), np.arange(-299, 300), side="right") / count
        # Dvoretzky, Kiefer and Wolfowitz: under 2 exp(-2 * 16384 * 0.027^2), or 1e-10.
        assert np.abs(seen - up_to).max() < 0.027
    assert (got.a == got.b).mean() < 0.2


def test_all_readers_of_an_op_get_one_draw():
    def query(_, v):
        totals = v.groupby("kind").private(0.001, max_rows=1, bounds=(0, 99)).cost.sum()
        return totals.loc["x"] + totals.loc["y"] - totals.sum()

    assert run(study(query)) == 0


HUGE = np.finfo(float).max
EXTREME_P = P.assign(
    bmi=[HUGE, -HUGE, 5e-324, 0, 1e-300, -1e300] * 2, age=[2**63 - 1, -(2**63), 0, -1] * 3
)
EXTREME_V = V.assign(
    dose=np.resize([HUGE, 1e-300, -HUGE, 0], len(V)),
    cost=np.resize([-(2**63), 2**63 - 1, -1], len(V)),
    day=datetime.date(9999, 12, 31),
)


def test_no_value_fails_a_run():
    def query(p, v):
        t = p.merge(v, on="id")
        bmi, dose = t.bmi.clip(-1e9, 1e9), t.dose.clip(-1e9, 1e9)
        values = {
            "own": t.age * t.age,
            "quotient": t.age // (t.age % 2 - 2),
            "cast": (t.bmi * t.bmi).astype(int),
            "curves": np.exp(t.bmi) + np.log(t.bmi) / t.bmi,
            "later": (t.day + datetime.timedelta(days=9)).dt.year,
            "ints": t.age.clip(-99, 99) * t.cost.clip(-99, 99) // 7,
            "floats": bmi * dose * bmi * dose - bmi / t.cost,
            "chosen": t.bmi.where(t.age > t.cost, t.dose),
        }
        private = t.assign(**values)[list(values)].private(EXACT, max_rows=9, bounds=(-5, 5))
        return private.agg(["count", "sum"])

    computation = study(query)
    assert run(computation).own_count[0] == len(P.merge(V, on="id"))
    # A cell that overflows is null.
    small = EXTREME_P.merge(V, on="id").age.isin([0, -1]).sum()
    assert run(computation, EXTREME_P, EXTREME_V).own_count[0] == small


def size(table, **options):
    return table.private(1, **{"max_rows": 1} | options).size()


def total(column):
    return column.private(1, max_rows=1, bounds=(0, 1)).sum()


def at(host, work):
    with host:
        return work()


def around_a_loop(p, _):
    counts = p.groupby("ward").private(1).size()
    before = pm.fori_loop(0, 2, lambda _, x: x + 1, counts.to_tensor())
    return before.sum() + counts.max()


REFUSALS = {
    "gives dave a table": lambda p, v: p,
    "gives dave a table of it": lambda p, v: p.groupby("ward").size(),
    "gives carol a table": lambda p, v: size(at(carol, lambda: p[p.age > 1])),
    "makes a tensor": lambda p, v: p.shape[0],
    "makes a tensor of it": lambda p, v: size(p[p.age > p.age.mean()]),
    "on a replicated or a checked placement": lambda p, v: at(alice, lambda: size(p)),
    "give `max_rows`": lambda p, v: size(v, max_rows=None),
    "`max_rows` must be from 1": lambda p, v: size(v, max_rows=0),
    "give `bounds`": lambda p, v: p.age.private(1).sum(),
    "lower of the bounds": lambda p, v: p.age.private(1, bounds=(2, 1)).sum(),
    "from 1e-100 to 1e100": lambda p, v: p.bmi.private(1, bounds=(0, 1e300)).sum(),
    "noise would outgrow": lambda p, v: p.age.private(1e-6, bounds=(0, 1e15)).sum(),
    "`epsilon` must be": lambda p, v: p.private(0).size(),
    "not to 'median'": lambda p, v: p.age.private(1).agg("median"),
    "Declare its categories": lambda p, v: size(p.groupby("age")),
    "declare one for the unknown": lambda p, v: size(p.groupby("ward", dropna=False)),
    "aggregate mixes the rows": lambda p, v: size(p.groupby("age").size()),
    "window mixes the rows": lambda p, v: total(p.age.cumsum()),
    "a limit or an offset": lambda p, v: size(p.head(3)),
    "positions of rows": lambda p, v: total(v.groupby("id").cost.first()),
    "reads the positions": lambda p, v: size(stacked([v, v]).drop_duplicates("id")),
    "lines its rows up": lambda p, v: total(p.assign(x=np.arange(16)).x),
    "`unique` fails": lambda p, v: size(p.merge(v, on="id", validate="1:1")),
    "a join with `max_rows`": lambda p, v: size(v.merge(v, on="id", max_rows=99)),
    "neither side": lambda p, v: size(v.merge(v, on="id")),
    "any number of other rows": lambda p, v: size(p.merge(v, left_on="id", right_on="cost")),
    "in this join one unit": lambda p, v: size(p[p.age.isin(v.id)]),
    "rows that have no unit": lambda p, v: size(stacked([p[["id"]], pm.table({"id": [1]})])),
    "reads no table": lambda p, v: size(p.groupby("ward").private(1).size()),
    "Clip the values first": lambda p, v: total(v.groupby("id").cost.sum()),
    "both sides of a loop": around_a_loop,
}


@pytest.mark.parametrize("why", REFUSALS)
def test_what_noise_cannot_hide_is_refused(why):
    with pytest.raises((pm.MooseError, TypeError, ValueError), match=re.escape(why)):
        run(study(REFUSALS[why]))


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ({"pad_to": None}, "needs `pad_to`"),
        ({"pad_to": None, "unit": None}, "give the table `pad_to`"),
        ({"unit": "bmi"}, "a float is no id"),
        ({"unit": "contributor"}, "has no contributors"),
        ({"unit": "ids"}, "did you mean `id`"),
        ({"min_group": 2}, "does not go with `min_group`"),
        ({"min_group": 2, "unit": None}, "does not go with noise"),
    ],
)
def test_terms_that_do_not_go_with_noise_are_refused(terms, why):
    with pytest.raises((pm.MooseError, ValueError), match=why):
        run(study(lambda p, _: size(p), people(**terms)))


@pytest.mark.parametrize("owners", [(alice, bob), (alice, dave), (dave, dave)])
@pytest.mark.parametrize("join", JOINS)
def test_the_unit_may_be_a_text_whoever_brings_it(join, owners):
    def query(p, v):
        groups = JOINS[join](p, v).groupby("ward")
        return groups.private(EXACT, max_rows=3, bounds=(-2, 8)).cost.agg(["size", "sum"])

    left = pm.Table(owners[0], PEOPLE | {"id": str}, unique="id", pad_to=16, unit="id")
    right = pm.Table(owners[1], VISITS | {"id": str}, pad_to=40, unit="id")
    named = [table.assign(id="é" * 99 + table.id.astype(str)) for table in (P, V)]
    assert run(study(query, left, right), *named).equals(run(study(query)))


def cleaned(table):
    return table.assign(id=table.id.str.strip().str.upper())


@pytest.mark.parametrize("owner", [bob, dave])
def test_the_unit_is_its_column_as_the_graph_cleans_it(owner):
    left = pm.Table(alice, {"id": str}, unique="id", pad_to=4, unit="id")
    right = pm.Table(owner, {"id": str}, pad_to=8, unit="id")
    p, v = (
        pd.DataFrame({"id": ["p1", "p2"]}),
        pd.DataFrame({"id": ["P1", "p1", " P1", "p1 ", "P3"]}),
    )

    def count(rows):
        return run(
            study(lambda p, v: rows(p, v).private(EXACT, max_rows=2).size(), left, right), p, v
        )

    def in_two_steps(v):
        v["id"] = v.id.str.strip()
        return v.assign(id=v.id.str.upper())

    assert count(lambda _, v: v) == 5
    assert count(lambda _, v: cleaned(v)) == count(lambda _, v: at(owner, lambda: cleaned(v))) == 3
    assert count(lambda p, v: stacked([cleaned(p), cleaned(v)])) == 4
    assert count(lambda p, v: cleaned(stacked([p, v]))) == 4
    assert count(lambda p, v: cleaned(p).drop_duplicates("id").merge(in_two_steps(v), on="id")) == 2
    assert count(lambda p, v: cleaned(v)[lambda v: v.id.isin(cleaned(p).id)]) == 2
    for rows, why in [
        (lambda p, v: p.merge(cleaned(v), on="id"), "Apply the same functions to it in each"),
        (lambda p, v: stacked([p, cleaned(v)]), "Apply the same functions to it in each"),
        (lambda p, v: v.assign(id=v.id.shift()), "can only be set to a function of itself"),
        (lambda p, v: cleaned(p.merge(v, on="id")), "is cleaned in one of these tables"),
    ]:
        with pytest.raises(pm.MooseError, match=why):
            count(rows)


def test_no_limit_on_a_units_rows_rests_on_what_a_client_says_that_it_has_grouped(moose, tmp_path):
    def query(p, v):
        return p.merge(at(dave, lambda: per_person(v)), on="id").private(EXACT).size()

    computation = study(query, right=visits(dave))
    assert run(computation) == P.id.isin(V.id).sum()
    computation.save(tmp_path / "graph.json")
    assert "No unit can have more than 1 row" in moose("inspect", "graph.json", cwd=tmp_path).stdout

    def doubled(p, v):
        twice = at(dave, lambda: stacked([per_person(v)] * 2))
        return p.merge(twice, on="id").private(EXACT).size()

    with pytest.raises(pm.MooseError, match="give `max_rows`"):
        study(doubled, right=visits(dave)).trace()


def test_a_client_may_join_its_own_tables_first_but_not_count_on_anothers_keys():
    def query(p, v):
        return at(dave, lambda: v.merge(p, on="id")).private(EXACT, max_rows=9).size()

    assert run(study(query, people(dave), visits(dave))) == len(V.merge(P, on="id"))
    with pytest.raises(pm.MooseError, match="neither side"):
        study(query, people(pm.host_placement("erin"), unit=None), visits(dave)).trace()


def test_two_columns_of_a_clients_join_are_the_unit_only_if_they_can_be_one_claim():
    def query(p, v):
        pairs = at(dave, lambda: p.merge(v, left_on="a", right_on="b"))
        return pairs.groupby("b", as_index=False).size().private(EXACT).size()

    data = pd.DataFrame({"a": ["x", "y"]}), pd.DataFrame({"b": ["x", "x", "z"]})
    left = pm.Table(dave, {"a": pm.text(8)}, unique="a", pad_to=4, unit="a")
    assert run(study(query, left, pm.Table(dave, {"b": pm.text(8)})), *data) == 1
    with pytest.raises(pm.MooseError, match="mixes the rows of several units"):
        study(query, left, pm.Table(dave, {"b": pm.text(16)})).trace()


def test_a_protected_file_is_loaded_once(moose, tmp_path):
    guarded = load("p", "alice", {"id": "int"}, pad_to=4, unit="row")
    again = load("again", "alice", {"id": "int"}, key="p.csv")
    count = {"n": {"function": "count"}}
    noisy = guarded.then("private_group_by", aggregates=count, epsilon=1)
    write(tmp_path, graph_of(noisy.to("dave"), again.to("bob")))
    assert "read the same file" in moose("inspect", "graph.json", cwd=tmp_path, check=False).stderr


def test_the_page_states_the_unit_the_cap_the_clipping_and_the_noise(moose, tmp_path):
    def query(p, v):
        groups = p.merge(v, on="id").groupby("ward")
        private = groups.private(0.5, max_rows=3, bounds=(0, 100))
        return private.agg(n=("cost", "count"), mean=("cost", "mean")).assign(all=size(p))

    study(query).save(tmp_path / "graph.json")
    page = moose("inspect", "graph.json", cwd=tmp_path).stdout
    for line in [
        "Its unit is all the rows with one value of id",
        "A run spends an epsilon of 1.5 on it in all.",
        "A run spends an epsilon of 0.5 on it in all.",
        "at most 3 rows of each unit count",
        "No unit can have more than 1 row in it.",
        "A count, for n and mean: epsilon 0.25, sensitivity 6, discrete Laplace noise of scale 24.",
        "clipped to 0.0 to 100.0, less 50.0, in steps of 1: epsilon 0.25, sensitivity 300,",
        "noisy_avg(v.cost)",
    ]:
        assert line in page
    assert "EACH ROW" not in page and "MATCHED" not in page
