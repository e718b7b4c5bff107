"""Loops as `graph.json` spells them, and as `moose inspect` explains them."""

import json

import jsonschema
import numpy as np
import pytest
from graphs import ROLES, ROOT, graph, op, write

HOSTS = [*ROLES, "dave", "erin"]
SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/graph.schema.json").read_text()))
BEFORE = [
    op("x", "load", "bob", key="x.npy", shape=[-1, 3], dtype="float64"),
    op("w", "load", "erin", key="w.npy", shape=[3], dtype="float64"),
    op("zero", "zeros", shape=[3]),
    op("limit", "constant", value=10),
]
ROW = op("row", "take", "secret", "x", "i", axis=0)
ADD = op("more", "add", "secret", "sum", "row")
TEST = [op("top", "max", "secret", "sum"), op("go", "less", "secret", "top", "limit")]


def carry(name, initial, next, **fields):
    return {"name": name, "initial": initial, "next": next, **fields}


def loop(**fields):
    """The sum of bob's first four rows, unless `fields` say otherwise."""
    whole = {"name": ["total"], "op": "loop", "on": "secret", "index": "i", "steps": 4}
    whole |= {"carry": [carry("sum", "zero", "more")], "body": [ROW, ADD]} | fields
    return {key: value for key, value in whole.items() if value is not None}


def until_ten(**fields):
    return loop(**{"test": TEST, "while": "go"} | fields)


def around(*ops, saved="total"):
    save = {"op": "save", "on": "dave", "inputs": [saved], "key": "out.npy"}
    return graph([*BEFORE, *ops, save], hosts=HOSTS)


def nested(depth):
    inner = [nested(depth - 1)] if depth > 1 else []
    return {"op": "loop", "on": "secret", "steps": 1, "body": inner}


@pytest.fixture
def inspect(moose, tmp_path):
    def read(content, *options):
        write(tmp_path, content)
        return moose("inspect", "graph.json", *options, cwd=tmp_path).stdout

    return read


@pytest.fixture
def page(inspect):
    return lambda content: inspect(content).split("\n", 1)[1].split("\nApproved for")[0]


@pytest.fixture
def releases(inspect):
    return lambda content: json.loads(inspect(content, "--json"))["releases"]


MISTAKES = [
    (around(loop(steps=None)), ["op `total` (loop)", "`steps` is missing"]),
    (around(loop(steps=-1)), ["op #5 (loop)", "from 0 to"]),
    (around(loop(start=2**63 - 1)), ["field `start`"]),
    (around(loop(bod=[])), ["did you mean `body`"]),
    (around(loop(name=["total", "other"])), ["field `name`", "each of the 1"]),
    (around(loop(carry=[carry("sum", "zero", "mor")])), ["field `next`", "did you mean `more`"]),
    (around(loop(carry=[carry("sum", "more", "more")])), ["field `initial`", "move it up"]),
    (around(loop(carry=[carry("sum", "i", "more")])), ["op `sum`", "before the loop"]),
    (around(loop(carry=[carry("sum", "zero", "more", on="x")])), ["op `sum`", "field `on`"]),
    (around(loop(body=[ROW, ADD | {"op": "addd"}])), ["op `more`", "did you mean `add`"]),
    (around(loop(body=[ROW, ADD, op("y", "load", "bob", key="y")])), ["op `y`", "cannot load"]),
    (around(loop(body=[ROW, ADD, op("x", "abs", "bob", "x")])), ["earlier op has this name"]),
    (around(loop(), saved="more"), ["op #8 (save)", "`more`", "loop that has ended"]),
    (around(loop(), saved="i"), ["op #8 (save)", "loop that has ended"]),
    (around(loop(test=TEST)), ["field `while` is missing"]),
    (around(until_ten(test=[], body=[ROW, ADD, *TEST])), ["compute it in `test`"]),
    (around(nested(9), saved="x"), ["at most 8 deep"]),
    (around(op("total", "carry", "secret", "x", "x")), ["unknown op"]),
    (around(op("total", "while", "secret", "x")), ["is a `loop`"]),
    (around(op(["total", "more"], "abs", "secret", "x")), ["has one result"]),
]


@pytest.mark.parametrize(("content", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_bad_loop_is_explained(moose, tmp_path, content, words):
    write(tmp_path, content)
    done = moose("inspect", "graph.json", cwd=tmp_path, check=False)
    assert done.returncode == 1 and all(word in done.stderr for word in words), done.stderr


def test_the_schema_knows_loops_and_no_markers():
    assert all(SCHEMA.is_valid(around(each)) for each in [loop(), until_ten(), nested(3)])
    wrong = [loop(steps=None), loop(body=[ROW | {"axes": 0}]), op("c", "carry", "secret", "x", "x")]
    assert not any(SCHEMA.is_valid(around(each)) for each in wrong)


def test_top_k_gives_values_and_indices(moose, tmp_path):
    ops = [op("x", "load", "bob", key="x.npy"), op(["best", "at"], "top_k", "secret", "x", k=2)]
    ops += [op(f"save {name}", "save", "alice", name, key=f"{name}.npy") for name in ("best", "at")]
    assert SCHEMA.is_valid(graph(ops))
    write(tmp_path, graph(ops), bob_x=[3.0, 9.0, 1.0, 4.0])
    moose("run", "graph.json", cwd=tmp_path)
    assert np.load(tmp_path / "alice/best.npy").tolist() == [9, 4]
    assert np.load(tmp_path / "alice/at.npy").tolist() == [1, 3]


def test_text_is_read_as_indices_if_a_later_step_uses_it_so(moose, tmp_path):
    carries = [carry("now", "first", "then"), carry("then", "first", "given")]
    body = [ROW | {"inputs": ["x", "now"]}, op("both", "sum", "secret", "row", axis=0)]
    ops = [op("given", "load", "alice", key="rows.csv"), op("first", "constant", value=[[0]])]
    body += [ADD | {"inputs": ["sum", "both"]}]
    carries += [carry("sum", "start", "more")]
    ops += [op("start", "zeros", shape=[1, 3])]
    x = np.arange(9.0).reshape(3, 3)
    whole = loop(name=["a", "b", "total"], carry=carries, body=body)
    write(tmp_path, around(*ops, whole), bob_x=x, erin_w=x[0], alice_unused=0)
    (tmp_path / "alice/rows.csv").write_text("row\n2\n")
    moose("run", "graph.json", cwd=tmp_path)
    assert np.load(tmp_path / "dave/out.npy").tolist() == [list(2 * x[0] + 2 * x[2])]


def test_the_formula_shows_the_loop(page):
    assert (
        "for i in range(0, 4):   # on secret\n"
        "         sum = zero at first, then more   # on secret; for each i\n"
        "         row = take(x, i, axis=0)   # on secret; for each i\n"
        "         more = sum + row   # on secret; for each i\n"
        "       total = the last sum   # on secret\n"
    ).replace("\n ", "\n") in page(around(loop()))


def test_loops_that_differ_read_differently(page):
    peek = op("peek", "identity", "alice", "sum")
    loops = [loop(), loop(steps=3), loop(start=1), until_ten(), until_ten(steps=5)]
    loops += [loop(carry=[carry("sum", *pair)]) for pair in [("w", "more"), ("zero", "row")]]
    loops += [loop(carry=[carry("sum", "zero", "more", on="alice")])]
    # Before the test, alice also sees the last value.
    seen = [op("twice", "add", "secret", "sum", "sum"), peek | {"inputs": ["twice"]}]
    loops += [until_ten(test=[*TEST, *seen]), until_ten(body=[*seen, ROW, ADD])]
    assert len({page(around(each)) for each in loops}) == len(loops)


def test_dependence_follows_the_way_back(releases):
    # It takes three steps for bob's rows to reach the first value.
    carries = [carry("a", "w", "b"), carry("b", "zero", "c"), carry("c", "zero", "row")]
    (release,) = releases(around(loop(name=["total", "d", "e"], carry=carries, body=[ROW])))
    assert (release["to"], release["depends_on"]) == (["dave"], ["bob", "erin"])
    assert release["rows"] == {"bob": "chosen_rows", "erin": "each_row"}


def test_a_release_in_a_body_says_that_it_repeats(page):
    text = page(around(loop(body=[op("peek", "identity", "alice", "sum"), ROW, ADD])))
    assert "alice learns sum, opened from secret, ON EACH STEP of the loop over i. It dep" in text
    assert "EVERY ROW" in text and "dave learns total, opened from secret. It depends" in text


def test_a_condition_is_a_release_to_everyone(page, releases):
    text = page(around(until_ten()))
    assert "Everyone learns how many steps the loop over i takes, from 0 to 4" in text
    assert "It fails unless the loop ends within its steps, which tests the inputs of bob" in text
    steps = releases(around(until_ten()))[0]
    assert (steps["what"], steps["to"]) == ("steps", HOSTS)


def test_a_count_of_steps_depends_on_the_condition(inspect):
    carries = [carry("sum", "zero", "more"), carry("count", "limit", "i")]
    mixed = [op("gap", "subtract", "secret", "sum", "w"), TEST[0] | {"inputs": ["gap"]}, TEST[1]]
    content = around(until_ten(name=["total", "n"], carry=carries, test=mixed), saved="n")
    facts = json.loads(inspect(content, "--json"))
    assert facts["releases"][-1]["depends_on"] == ["bob", "erin"]
    assert facts["roles"]["erin"]["can_test"] == ["bob"]


def test_a_client_that_computes_the_condition_can_replace_it(page):
    test = [TEST[0], TEST[1] | {"on": "erin"}]
    assert "erin can skip its own ops, and give any values as go" in page(
        around(until_ten(test=test))
    )


@pytest.mark.parametrize(
    ("picture", "start", "end", "back"),
    [
        ("mermaid", "subgraph", "  end\n", "n11 -.-> n5"),
        ("dot", "subgraph", "  }\n", "n11 -> n5 ["),
    ],
)
def test_a_picture_frames_the_loop(inspect, picture, start, end, back):
    text = inspect(
        around(until_ten(body=[ROW, op("same", "abs", "secret", "row"), ADD])), "--picture", picture
    )
    inside = text.split(start)[1].split(end)[0]
    assert "more<br" in inside and "total<br" not in inside and "->" not in inside
    assert back in text
