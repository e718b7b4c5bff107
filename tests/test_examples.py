"""The examples, and the README's walk-through as it is written."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from graphs import ROOT


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


def test_digits_are_recognised_and_shown_on_a_terminal(moose, examples):
    reader, terminal = os.openpty()
    subprocess.run([moose.path, "run", examples / "digits/graph.json"], stdout=terminal, check=True)
    truth = np.load(examples / "digits/alice/true_digits.npy").tolist()
    assert np.load(examples / "digits/alice/digits.npy").tolist() == truth
    assert str(truth) in os.read(reader, 4096).decode()
    assert str(truth) not in moose("run", examples / "digits/graph.json").stdout


def test_the_readme_walk_through_works(moose, examples):
    section = (ROOT / "README.md").read_text().split("## Three terminals")[1].split("\n## ")[0]
    setup, *terminals = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    assert len(terminals) == 3
    shell = {
        "cwd": examples.parent,
        "env": os.environ | {"PATH": f"{moose.path.parent}:{os.defpath}"},
    }
    subprocess.run(["bash", "-ec", setup], check=True, **shell)
    processes = [subprocess.Popen(["bash", "-ec", commands], **shell) for commands in terminals]
    assert [process.wait(120) for process in processes] == [0, 0, 0]
    found, truth = (
        np.load(examples / f"digits/alice/{name}.npy") for name in ("digits", "true_digits")
    )
    assert np.array_equal(found, truth)


def test_hospitals(moose, examples):
    folder, hospitals = examples / "hospitals", ["north", "south", "west"]
    moose("run", folder / "graph.json")

    def table(hospital, name):
        return np.loadtxt(folder / hospital / f"{name}.csv", delimiter=",", skiprows=1)

    rows = np.concatenate([table(hospital, "patients") for hospital in hospitals])
    expected = [rows.mean(0), rows.var(0), np.median(rows, 0), [np.corrcoef(rows.T)[0, 1]] * 2]
    for hospital in hospitals:
        np.testing.assert_allclose(table(hospital, "statistics"), expected, rtol=1e-6)


def test_logreg_trains_then_serves_from_shares(moose, examples):
    folder = examples / "logreg"
    moose("run", folder / "train.json")
    moose("run", folder / "predict.json")

    def joined(name):
        return np.hstack([np.load(folder / owner / f"{name}.npy") for owner in ("alice", "bob")])

    x, labels, model = joined("columns"), np.load(folder / "alice/labels.npy"), np.zeros(6)
    for _ in range(12):
        model -= 2 * (1 / (1 + np.exp(-x @ model)) - labels) @ x / len(x)
    assert np.mean((x @ model > 0) == labels) > 0.9
    expected = 1 / (1 + np.exp(-joined("new") @ model))
    np.testing.assert_allclose(np.load(folder / "alice/probabilities.npy"), expected, atol=1e-3)


def test_aggregation(moose, examples):
    folder = examples / "aggregation"
    moose("run", folder / "graph.json")
    updates = [np.load(path) for path in folder.glob("site*/update.npy")]
    assert len(updates) == 10
    np.testing.assert_allclose(np.load(folder / "server/total.npy"), sum(updates), atol=1e-4)


def test_the_rust_example(moose):
    done = subprocess.run(
        [moose.path.parent / "examples/average_salary"], capture_output=True, text=True
    )
    assert done.stdout.count("learns 60916.67") == 3
