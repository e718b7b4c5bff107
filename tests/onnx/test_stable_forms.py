"""Sigmoids, softmaxes and their logarithms as exporters spell them, far from zero."""

import numpy as np
import pytest
from onnx_tools import assert_close, chain, make_model, reference
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

pytestmark = pytest.mark.filterwarnings("ignore")
F = np.float32
SCORES = np.float64(
    [[-20.5, -19.5, -21.5], [-60, -25, -24], [80, 81, -70], [0.3, -1, 2], [-300, -301, -600]]
)
CONSTANTS = {"one": 1.0, "less": -1.0, "three": 3.0, "tiny": 1e-10, "nearly": 1 - 1e-7}
CONSTANTS |= {"last": np.int64([1]), "column": np.int64([-1, 1]), "picked": np.int64([2, 0])}
SIGMOID = "n = Neg x; e = Exp n; d = Add one e; p = Div one d"
FORMS = {
    "sigmoid": f"{SIGMOID}; y = Identity p",
    "reciprocal": "n = Mul x less; e = Exp n; d = Add e one; y = Reciprocal d",
    "power": "n = Neg x; e = Exp n; d = Add e one; y = Pow d less",
    "scaled": "e = Exp x; d = Add e one; y = Div three d",
    "odds": "e = Exp x; d = Add one e; y = Div e d",
    "odds_by_reciprocal": "e = Exp x; d = Add one e; r = Reciprocal d; y = Mul e r",
    "silu": "n = Neg x; e = Exp n; d = Add one e; y = Div x d",
    "tanh": "n = Neg x; e = Exp x; f = Exp n; a = Sub e f; b = Add e f; y = Div a b",
    "half_tanh": "e = Exp x; a = Sub e one; b = Add e one; y = Div a b",
    "softmax": "e = Exp x; t = ReduceSum e last; y = Div e t",
    "reshaped_total": "e = Exp x; flat = ReduceSum e last; t = Reshape flat column;"
    "r = Reciprocal t; y = Mul r e",
    "all_axes": "e = Exp x; t = ReduceSum e; y = Div e t",
    "normalised": f"{SIGMOID}; t = ReduceSum p last; y = Div p t",
    "log_sum_exp": "e = Exp x; t = ReduceSum e last; y = Log t",
    "log_softmax": "e = Exp x; t = ReduceSum e last; p = Div e t; y = Log p",
    "softplus": "e = Exp x; d = Add one e; y = Log d",
    "log_add_exp": "n = Neg x; e = Exp x; f = Exp n; d = Add e f; y = Log d",
    "log_of_picked": "p = Softmax x; g = Gather p picked; y = Log g",
    "guarded": f"{SIGMOID}; a = Add p tiny; y = Log a",
    "clipped": "p = Softmax x; c = Clip p tiny nearly; y = Log c",
    "threshold": f"{SIGMOID}; y = Greater p tiny",
    "likeliest": f"{SIGMOID}; at = ArgMax p; y = Identity at",
    "rarest": "p = Softmax x; at = ArgMin p; y = Identity at",
}


@pytest.mark.parametrize("form", FORMS)
def test_form(secret, form):
    """In float64, onnxruntime holds every exponential of these scores."""
    nodes = chain(FORMS[form], flat={"keepdims": 0}, g={"axis": 1}, at={"axis": 1})
    secret.agrees(make_model(nodes, {"x": SCORES}, ["y"], CONSTANTS), {"x": SCORES})


def test_tiny_chances_are_ranked(secret):
    nodes = chain("p = Softmax x; y = TopK p k")
    nodes[-1].output.append("at")
    secret.agrees(make_model(nodes, {"x": SCORES}, ["y", "at"], {"k": [3]}), {"x": SCORES})


def classes(count):
    rng = np.random.default_rng(count)
    x = F(rng.normal(size=(150, 4)))
    return x, (x[:, :count] + rng.normal(size=(150, count))).argmax(1)


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize(
    "classifier",
    [SGDClassifier(loss="log_loss", random_state=0), CalibratedClassifierCV(LinearSVC(), cv=2)],
    ids=["sgd", "calibrated"],
)
def test_classifiers_take_any_score(secret, classifier, count):
    x, y = classes(count)
    model = to_onnx(classifier.fit(x, y), x[:1])
    far = {"X": np.concatenate([x[:20] * F(size) for size in (1, 10, 100)] + [x[:20] - 50])}
    secret.load(model)
    secret.start(far)
    labels, chances = reference(model, far).values()
    assert_close(secret.result("output_probability"), chances)
    top = np.sort(chances)
    is_clear = ~np.isclose(top[:, -1], top[:, -2], rtol=0, atol=1e-6) | (top[:, -1] == top[:, -2])
    assert_close(secret.result("output_label")[is_clear], labels[is_clear])


def test_one_against_the_rest_where_no_class_is_likely(secret):
    """onnxruntime's logistic function stops near 1e-8, so scikit-learn is the reference."""
    x, y = classes(3)
    classifier = OneVsRestClassifier(LogisticRegression()).fit(x.astype(float), y)
    for each in classifier.estimators_:
        each.intercept_ -= 30
    secret.load(to_onnx(classifier, x[:1]))
    secret.start({"X": x})
    assert_close(secret.result("output_probability"), classifier.predict_proba(x.astype(float)))
    assert_close(secret.result("output_label"), classifier.predict(x))


def test_naive_bayes_with_a_feature_that_is_constant_in_one_class(secret):
    x, y = classes(3)
    x[y == 0, 3] = 0
    secret.agrees(to_onnx(GaussianNB().fit(x, y), x[:1]), {"X": x * F([1, 1, 1, 3])})
