"""Mistakes in graphs, and the commands that explain a graph."""

import json
import shutil

import jsonschema
import numpy as np
import pytest
from graphs import ROLES, ROOT, graph, op, product, write

SCHEMA = json.loads((ROOT / "docs/graph.schema.json").read_text())


def changed(index, **fields):
    ops = product()
    ops[index] = {key: value for key, value in (ops[index] | fields).items() if value is not None}
    return graph(ops)


def placed(**placement):
    return graph(product()) | {"placements": graph([])["placements"] | {"secret": placement}}


DECLARED = [op(name, "load", "alice", key="x.npy", dtype="float32", shape=[2, 3]) for name in "xw"]
MISTAKES = [
    (changed(2, op="matmull"), ["op `y`", "did you mean `matmul`"]),
    (changed(2, op="dot"), ["op `y`", "did you mean `matmul`"]),
    (changed(2, on="secert"), ["op `y`", "field `on`", "did you mean `secret`"]),
    (changed(2, on=None), ["op `y`", "field `on` is missing"]),
    (changed(2, inputs=["x"]), ["op `y`", "field `inputs`", "expected [x, y]"]),
    (changed(2, inputs=["x", "W"]), ["op `y`", "field `inputs`", "did you mean `w`"]),
    (changed(2, inputs=["x", "z"]), ["op `y`", "move it up"]),
    (changed(3, op="sum", axes=0), ["op `z`", '"axes"', "did you mean `axis`"]),
    (changed(3, op="sum", axis="0"), ["op `z`", "field `axis`", "expected an integer"]),
    (changed(3, op="reshape"), ["op `z`", "field `shape` is missing"]),
    (changed(3, op="cast", dtype="float"), ["op `z`", "field `dtype`", "did you mean"]),
    (changed(3, op="ordinal"), ["op `z`", "hosts only"]),
    (changed(4, name="x"), ["op `x`", "earlier op has this name"]),
    (changed(4, key="../z.npy"), ["op `out`", "field `key`", "leaves the data folder"]),
    (changed(4, key="z.pkl"), ["op `out`", "field `key`"]),
    (changed(0, bound=-1), ["op `x`", "field `bound`"]),
    (graph([op("c", "constant", value=[[1], [2, 3]])]), ["op `c`", "different lengths"]),
    (graph([op("c", "zeros", shape=[2**40, 2**40])]), ["op `c`", "past the limit"]),
    (graph(DECLARED + product()[2:]), ["op `y`", "3 columns against 2 rows"]),
    (graph(product(), {"integer": 40, "fraction": 40}), ["field `fixed`", "at most 60"]),
    (graph(product()) | {"moose": 3}, ["field `moose`", "newer"]),
    (graph(product()) | {"placement": {}}, ["did you mean `placements`"]),
    (placed(kind="replicated", parties=ROLES[:2]), ['placement "secret"', "exactly three"]),
    (placed(kind="replicated", parties=["alice", "bob", "carl"]), ["did you mean `carol`"]),
    (placed(kind="additive", parties=ROLES[:2], dealer="bob"), ['"bob" is listed twice']),
    ('{"moose": 1, "ops": [{"on": "alice", "on": "bob"}]}', ['"on" is given twice', "line 1"]),
    ('{"moose": 1,\n "ops": [],}', ["not valid JSON", "line 2"]),
    ("[" * 100_000, ["not valid JSON"]),
]


@pytest.mark.parametrize(("content", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_bad_graph_is_explained_before_anyone_connects(moose, tmp_path, content, words):
    (tmp_path / "graph.json").write_text(
        content if isinstance(content, str) else json.dumps(content)
    )
    done = moose("run", "graph.json", "--role", "alice", cwd=tmp_path, check=False)
    assert done.returncode == 1 and all(word in done.stderr for word in ["graph.json", *words]), (
        done.stderr
    )


def test_a_mistaken_command_exits_with_2(moose):
    assert (
        moose("run", check=False).returncode
        == moose("init", "alice=7001", check=False).returncode
        == 2
    )


def test_the_schema_accepts_the_examples_and_refuses_mistakes():
    examples = list(ROOT.glob("examples/*/*.json"))
    validator = jsonschema.Draft202012Validator(SCHEMA)
    assert len(examples) >= 5 and all(
        validator.is_valid(json.loads(path.read_text())) for path in examples
    )
    assert not any(
        map(
            validator.is_valid, [changed(2, op="dot"), changed(2, inputs=["x"]), changed(3, axis=0)]
        )
    )


def inspect(moose, folder, *options):
    return moose("inspect", "graph.json", *options, cwd=folder).stdout


def test_inspect_says_who_learns_what(moose, tmp_path):
    ops = [
        *product(),
        op("mask", "load", "bob", key="mask.npy"),
        op("kept", "select", "bob", "w", "mask"),
        op("leak", "identity", "carol", "kept"),
        op("size", "shape", "bob", "x"),
    ]
    write(tmp_path, graph(ops))
    assert "Give --shape" in inspect(moose, tmp_path)
    shapes = ["--shape", "x=8,100", "--shape", "w=100,5:float32", "--shape", "mask=100:bool"]
    page = json.loads(inspect(moose, tmp_path, "--json", *shapes, "--shape", "kept=7,5"))
    learns = {role: page["roles"][role]["learns"] for role in ROLES}
    assert learns == {
        "alice": [
            "z (relu), fixed(12, 16) (8, 5), opened from secret; "
            "it depends on the inputs of alice and bob"
        ],
        "bob": [],
        "carol": [
            "kept (select), float32 (7, 5), sent in the clear from bob; "
            "it depends on the inputs of bob"
        ],
    }
    assert page["public_shapes"] == [
        "the length of kept (select), which may depend on the inputs of bob"
    ]
    assert ["z (relu)", "no operand above 4096, checked in secret"] in page["limits"]
    assert "stop at kept" in inspect(moose, tmp_path, *shapes)


def test_the_digest_ignores_layout_and_nothing_else(moose, tmp_path):
    def digest(content):
        write(tmp_path, content)
        return json.loads(inspect(moose, tmp_path, "--json"))["digest"]

    same = graph(
        [dict(reversed(each.items())) for each in product(resident=False)], hosts=ROLES[::-1]
    )
    assert digest(same) == digest(graph(product())) != digest(graph(product(bound=1)))


def test_a_source_is_a_note_that_the_digest_ignores(moose, tmp_path):
    def digest(content):
        write(tmp_path, content)
        return json.loads(inspect(moose, tmp_path, "--json"))["digest"]

    noted = changed(2, source="model.py:12")
    jsonschema.validate(noted, SCHEMA)
    assert digest(noted) == digest(graph(product()))


def test_graphs_of_format_1_keep_their_digests_and_results(moose, tmp_path):
    shutil.copytree(ROOT / "tests/data/graphs-v1", tmp_path, dirs_exist_ok=True)
    digests = {
        "traced.json": "599780d16858a362cf310d4fb089743877ffa8c051369f981be8eee79a3f6e0b",
        "imported.json": "d64bd4abacb5bd089ce838db05d3b3bdfeab758fe861925102ae04aa6e099676",
    }
    x, w = np.array([[1.0, 2.0], [3.0, 1.0], [2.0, 6.0]]), np.array([0.5, -0.25])
    write(tmp_path, alice_x=x, bob_w=w)
    for name, digest in digests.items():
        assert json.loads(moose("inspect", name, "--json", cwd=tmp_path).stdout)["digest"] == digest
        moose("run", name, cwd=tmp_path)
    risk = 1 / (1 + np.exp(-((x - x.mean(0)) @ w) * [0.5, 1e-3, 2]))
    np.testing.assert_allclose(np.load(tmp_path / "alice/risk.npy"), risk, atol=1e-5)
    assert np.load(tmp_path / "carol/top.npy").tolist() == [2, 5.5]
    odds = np.exp(np.maximum(x @ [[0.5, -1, 0.25], [1, 0.125, -0.5]] + [0, 1, 2], 0))
    expected = odds / odds.sum(1, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "alice/p.npy"), expected, atol=1e-5)


@pytest.mark.parametrize("picture", ["mermaid", "dot"])
def test_names_stay_text_in_pictures(moose, tmp_path, picture):
    write(tmp_path, graph([op('"]<script>\n%%{`', "load", "alice", key="x.npy")]))
    text = inspect(moose, tmp_path, "--picture", picture)
    assert "script" in text and not any(markup in text for markup in ["<script", '""]', "%%", "`"])


def test_shares_of_format_1_still_open(moose, tmp_path):
    shutil.copytree(ROOT / "tests/data/shares-v1", tmp_path, dirs_exist_ok=True)
    moose("run", "graph.json", cwd=tmp_path)
    saved = np.load(tmp_path / "alice/opened.npz")
    assert saved["real"].tolist() == [[1.5, -2.25], [0, 4000]] and saved["wide"].tolist() == [
        1e9,
        -0.5,
    ]
    assert saved["whole"].tolist() == [-(2**63), 7] and saved["bits"].tolist() == [True, False]


def test_shares_of_floats_in_format_2_still_open(moose, tmp_path):
    shutil.copytree(ROOT / "tests/data/shares-v2", tmp_path, dirs_exist_ok=True)
    assert (tmp_path / "bob/floats.share").read_bytes()[:12] == b"MOOSESHR\x02\0\0\0"
    moose("run", "graph.json", cwd=tmp_path)
    expected = [[0.1, -2.25, 0], [1e-300, -7e30, 1.7e308]]
    assert np.load(tmp_path / "alice/opened.npy").tolist() == expected


def test_a_graph_of_format_1_keeps_its_type_and_one_of_format_2_gets_floats(moose, tmp_path):
    write(tmp_path, alice_x=np.ones((2, 3)), bob_w=np.ones((3, 2)))
    found = []
    for version, fixed in [(1, None), (2, {"integer": 32, "fraction": 28}), (2, None)]:
        content = graph(product(), fixed) | {"moose": version}
        content["placements"]["pool"] = {"kind": "additive", "parties": ["alice", "bob"]}
        write(tmp_path, content)
        found.append(json.loads(inspect(moose, tmp_path, "--json")))
    old, spelt_out, floats = found
    assert old == spelt_out and old["digest"] != floats["digest"]
    assert "Secret floats are fixed(32, 28)" in old["page"]
    assert floats["floats"] == {"pool": "fixed(32, 28)", "secret": "float64"}
    assert "stay floats" in floats["page"] and "On pool, with no dealer" in floats["page"]


def test_the_limits_of_floats_are_no_magnitudes(moose, tmp_path):
    ops = [op("x", "load", "dave", key="x.npy"), op("y", "reciprocal", "secret", "x")]
    ops.append(op("out", "save", "dave", "y", key="y.npy"))
    write(tmp_path, graph(ops, None, ["alice", "bob", "carol", "dave"]), dave_x=np.ones(2))
    text = inspect(moose, tmp_path, "--limits")
    assert "no NaN or infinity" in text and "well formed" in text and "not zero" in text
    assert "above" not in text
