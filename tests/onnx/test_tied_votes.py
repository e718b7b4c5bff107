"""Seeded ensembles of scikit-learn whose votes tie, against onnxruntime."""

import numpy as np
import pytest
from onnx_tools import assert_close, reference
from skl2onnx import to_onnx
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

pytestmark = pytest.mark.filterwarnings("ignore")


def voters(seed, count=3):
    forest = RandomForestClassifier(10, random_state=seed)
    trees = [DecisionTreeClassifier(splitter="random", random_state=seed + at) for at in (1, 2, 3)]
    return [(f"v{at}", each) for at, each in enumerate([forest, *trees][:count])]


def voting(voters, **options):
    return VotingClassifier(voters, flatten_transform=False, **options)


ENSEMBLES = {
    "bagging": lambda seed: BaggingClassifier(random_state=seed),
    "bagging_of_six": lambda seed: BaggingClassifier(n_estimators=6, random_state=seed),
    "hard": lambda seed: voting(voters(seed)),
    "hard_of_four": lambda seed: voting(voters(seed, 4)),
    "weighted": lambda seed: voting(voters(seed), weights=np.array([1, 2, 3])),
    "soft": lambda seed: voting(voters(seed, 4)[2:], voting="soft"),
    "forest": lambda seed: RandomForestClassifier(10, random_state=seed),
    "impure": lambda seed: ExtraTreesClassifier(3, min_samples_split=4, random_state=seed),
    "against_the_rest": lambda seed: OneVsRestClassifier(voters(seed)[0][1]),
    "boosted": lambda seed: AdaBoostClassifier(n_estimators=4, random_state=seed),
}


def exported(kind, classes, seed):
    """Labels are random, so the voters often disagree."""
    rng = np.random.default_rng([seed, classes])
    x, y = np.float32(rng.normal(size=(100, 3))), rng.integers(classes, size=40)
    return to_onnx(ENSEMBLES[kind](seed).fit(x[:40], y), x[:1]), {"X": x[40:]}


def first_of_the_best(labels, chances):
    """onnxruntime's labels, but for ties that only the order of its float32 sums breaks."""
    is_best = chances >= chances.max(1, keepdims=True) - 2e-7
    is_exact = (is_best == (chances == chances.max(1, keepdims=True))).all(1)
    return np.where(is_exact, labels, is_best.argmax(1))


@pytest.mark.parametrize("classes", [2, 3, 5])
@pytest.mark.parametrize("kind", ENSEMBLES)
def test_a_tie_goes_to_the_first_class(secret, kind, classes):
    model, inputs = exported(kind, classes, seed=classes)
    labels, chances = reference(model, inputs).values()
    secret.load(model)
    secret.start(inputs)
    assert_close(secret.result("output_label"), first_of_the_best(labels, chances))
    is_defined = ~np.isnan(chances).any(1)
    assert_close(secret.result("output_probability")[is_defined], chances[is_defined])


@pytest.mark.parametrize("classes", [2, 3])
def test_confident_classifiers_that_disagree(secret, classes):
    rng = np.random.default_rng(classes)
    x, y = np.float32(rng.normal(size=(80, 3))), rng.integers(classes, size=20)
    pair = voting([("a", LogisticRegression()), ("b", GaussianNB())], voting="soft")
    model, inputs = to_onnx(pair.fit(x[:20], y), x[:1]), {"X": x[20:] * 300}
    labels, chances = reference(model, inputs).values()
    is_tied = (chances == 0.5).sum(1) == 2
    secret.load(model)
    secret.start(inputs)
    assert is_tied.sum() >= 5
    assert_close(secret.result("output_label")[is_tied], labels[is_tied])


@pytest.mark.parametrize(("kind", "classes"), [("bagging", 3), ("hard_of_four", 2), ("forest", 2)])
@pytest.mark.parametrize("outputs", ["output_label", "output_probability"])
def test_with_only_the_label_in_every_run(secret, kind, classes, outputs):
    model, inputs = exported(kind, classes, seed=0)
    labels, chances = reference(model, inputs).values()
    assert (np.diff(np.sort(chances)[:, -2:]) == 0).sum() >= 3
    secret.load(model, "--label-only", "--outputs", outputs)
    for _ in range(2):
        secret.start(inputs)
        assert_close(secret.result(outputs if outputs == "output_label" else "label"), labels)
