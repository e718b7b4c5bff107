"""A client's text functions can read numbers that were worked out in secret from its own table."""

import os

import pymoose as pm
import pytest
from both_ways import assert_as_pandas, samples
from test_random_chains import Chain

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
SEEDS = range(*map(int, os.environ.get("MOOSE_SEEDS", "0..10").split("..")))


@pytest.mark.parametrize(
    "source",
    [
        "p = p[p.n.notna()]; p['m'] = p.n.astype(int) * 2 + 1; p.m.astype(str) + '-' + p.town",
        "p['m'] = p.born.dt.year.fillna(0).astype(int); c.merge(p, on='id').m.astype(str)",
        "c['m'] = c.k.where(c.cost > 100, c.k - 7); c.cost.groupby(c.id + c.m.astype(str)).sum()",
        "c['m'] = c.k + 1; lib.concat([c, c], ignore_index=True).m.astype(str)",
        "c['m'] = c.k + 1; c.sort_values(['cost', 'k']).head(5).m.astype(str).str.zfill(3)",
        "c = c[c.cost > 50]; c.id + c.groupby('id').cumcount().astype(str)",
        "t = c[c.k > 0].groupby('id', as_index=False).size(); t.id + ':' + t['size'].astype(str)",
    ],
)
def test_a_text_of_its_own_numbers(source):
    *lines, last = source.split("; ")
    assert_as_pandas("; ".join([*lines, f"({last}).rename('s').reset_index(drop=True)"]), "clients")


def test_numbers_of_two_owners_make_no_text():
    source = "t = c.merge(p, on='id'); (t.k + t.n).astype(str)"
    with pytest.raises(pm.MooseError, match="needs its arguments in the clear at one owner"):
        assert_as_pandas(source, "clients")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_owners_rows_line_up_with_the_secret_ones(seed):
    chain = Chain(seed)
    chain.has_id = False
    *lines, _ = chain.source().split("; ")
    texts = [f"t['s{it}'] = (t.{it}.fillna(0) * 8).astype(int).astype(str)" for it in chain.numbers]
    source = "; ".join([*lines, *texts, "t"])
    print(source.replace("; ", "\n"))
    for setting in "members", "clients":
        try:
            assert_as_pandas(source, setting, samples(seed))
        except pm.MooseError as error:
            # Which of some tied rows a limit keeps is secret, so no owner can go on from there.
            has_limit = "head(6)" in source or "tail(8)" in source
            assert "in the clear at one owner" in str(error) and (setting == "members" or has_limit)
            break
