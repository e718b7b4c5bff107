"""Values far from 1: right in floats, and right or refused at a fixed-point type."""

import numpy as np
import pytest
from onnx import helper
from onnx_tools import assert_close, chain, make_model, reference
from skl2onnx import to_onnx
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, PolynomialFeatures, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

pytestmark = pytest.mark.filterwarnings("ignore")
Z = np.random.default_rng(0).normal(size=(120, 4))
TARGET = Z @ [1, 1, 1, -1]
# Balanced classes leave a classifier no intercept to speak of.
RANKS = TARGET.argsort().argsort()
node = helper.make_node


def exported(model, x, y=None):
    # Ridge's scores for three classes would differ by less than float32 holds beside -1/3.
    if y is None:
        y = RANKS // 60 if isinstance(model, RidgeClassifier) else RANKS // 40
    x = x.astype(np.float32)
    return to_onnx(model.fit(x.astype(np.float64), y), x[:1]), {"X": x}


MODELS = {
    "k_means": lambda: KMeans(3, n_init=1, random_state=0),
    "gaussian": GaussianNB,
    "bernoulli": BernoulliNB,
    "ridge": RidgeClassifier,
    "discriminant": LinearDiscriminantAnalysis,
    "scaled": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "min_max_mlp": lambda: make_pipeline(MinMaxScaler(), MLPClassifier(8, random_state=0)),
    "normalised": lambda: make_pipeline(Normalizer(), LogisticRegression()),
    "whitened": lambda: make_pipeline(PCA(3, whiten=True), LogisticRegression()),
    "pca_k_means": lambda: make_pipeline(PCA(3), KMeans(3, n_init=1, random_state=0)),
}


@pytest.mark.parametrize("size", [1e-3, 1e-9, 1e12])
@pytest.mark.parametrize("kind", MODELS)
def test_features_in_any_units(secret, kind, size):
    secret.agrees(*exported(MODELS[kind](), (Z + 0.3) * size))


@pytest.mark.parametrize("kind", MODELS)
def test_a_named_type_takes_the_rounded_mean_of_centred_features(secret, kind):
    x = (Z - Z.mean(0)).astype(np.float32) * 3
    secret.agrees(*exported(MODELS[kind](), x), "--fixed", "32,28")


@pytest.mark.parametrize("size", [1e-3, 1e-6])
@pytest.mark.parametrize("kind", MODELS)
def test_a_named_type_is_right_on_tiny_features_or_says_to_use_floats(secret, kind, size):
    model, inputs = exported(MODELS[kind](), (Z + 0.3) * size)
    done = secret.load(model, "--fixed", "32,28", check=False)
    if done.returncode == 0:
        done = secret.start(inputs, check=False)
    if done.returncode:
        assert "floats" in done.stderr
    else:
        secret.check(model, inputs)


@pytest.mark.parametrize("kind", ["k_means", "gaussian", "ridge"])
@pytest.mark.parametrize("option", ["--label-only", "--public-weights"])
def test_tiny_features_with_options(secret, kind, option):
    model, inputs = exported(MODELS[kind](), (Z + 0.3) * 1e-6)
    secret.load(model, option)
    secret.start(inputs)
    name, expected = next(iter(reference(model, inputs).items()))
    assert_close(secret.result(name), expected)


@pytest.mark.parametrize("norm", ["l1", "l2", "max"])
def test_tiny_rows_are_normalised_in_secret(secret, norm):
    x = np.where(Z > 1.5, np.nan, np.abs(Z) * 1e-5)
    secret.agrees(*exported(make_pipeline(SimpleImputer(), Normalizer(norm)), x))


def test_a_tree_on_tiny_secret_features(secret):
    # scikit-learn makes no split between features closer than 1e-7.
    tree = DecisionTreeClassifier(max_depth=4, random_state=0)
    secret.agrees(*exported(make_pipeline(PCA(3), tree), Z * 1e-6))


@pytest.mark.parametrize("options", [[], ["--public-weights"]])
@pytest.mark.parametrize(
    "sizes", [[1e-12] * 4, [1e-9, 1, 1, 1e3], [5e8, 1e-3, 1, 1], [1e8, 1e-6] * 2]
)
@pytest.mark.parametrize("is_scaled", [False, True])
def test_features_of_any_sizes_in_a_linear_model(secret, is_scaled, sizes, options):
    x = (Z * sizes).astype(np.float32)
    if is_scaled:
        model, _ = exported(make_pipeline(StandardScaler(), LinearRegression()), x, TARGET)
    else:
        weights = {"w": (np.array([[1], [1], [1], [-1]]) / np.c_[sizes]).astype(np.float32)}
        model = make_model([node("MatMul", ["X", "w"], ["y"])], {"X": x}, ["y"], weights)
    secret.agrees(model, {"X": x}, *options)


def test_a_named_type_keeps_weights_of_very_different_sizes(secret):
    sizes = np.array([5e8, 1e-3, 1, 1])
    inputs, weights = {"x": np.float32(Z * sizes)}, {"w": np.float32(1 / sizes[:, None])}
    model = make_model(chain("y = MatMul x w"), inputs, ["y"], weights)
    secret.agrees(model, inputs, "--fixed", "32,28")


@pytest.mark.parametrize("size", [1e-12, 1e15])
@pytest.mark.parametrize("kind", [LinearRegression, DecisionTreeRegressor])
def test_targets_in_any_units_keep_their_digits(secret, kind, size):
    model, inputs = exported(kind(), Z, np.exp(TARGET / 4) * size)
    secret.load(model)
    secret.start(inputs)
    expected = reference(model, inputs)["variable"]
    assert_close(secret.result("variable") / size, expected / size, 1e-5)


def test_no_size_of_a_float_weight_is_public(secret):
    pipeline = make_pipeline(StandardScaler(), PCA(3), LogisticRegression())
    graphs = []
    for size in 1e-9, 1e6:
        secret.load(exported(pipeline, Z * size)[0])
        graphs.append(secret.ops())
    assert graphs[0] == graphs[1]
    # The scaler, the projection, the classifier and their biases are one product.
    assert secret.op_names().count("matmul") == 1


def test_products_of_tiny_features(secret):
    steps = PolynomialFeatures(include_bias=False), StandardScaler(), LinearRegression()
    secret.agrees(*exported(make_pipeline(*steps), Z * 1e-5, TARGET**2))


def dense_pair(activation, size):
    nodes = [
        node("MatMul", ["x", "first"], ["a"]),
        node(activation, ["a"], ["b"]),
        node("MatMul", ["b", "second"], ["y"]),
    ]
    weights = {"first": np.float32(Z[:4] * size), "second": np.float32(Z[4:8] / size)}
    inputs = {"x": np.float32(Z)}
    return make_model(nodes, inputs, ["y"], weights), inputs


@pytest.mark.parametrize(("activation", "size"), [("Relu", 1e-12), ("Tanh", 1e-13)])
def test_a_tiny_layer_before_a_huge_one(secret, activation, size):
    secret.agrees(*dense_pair(activation, size))


def test_a_named_type_that_would_lose_a_layer_is_refused(secret):
    model, inputs = dense_pair("Tanh", 1e-6)
    assert "fixed(32, 28) would lose" in secret.refusal(model, "--fixed", "32,28")
    secret.agrees(model, inputs, "--fixed", "20,40")


@pytest.mark.parametrize("last", ["Log", "Reciprocal", "LayerNormalization"])
def test_functions_of_tiny_sums(secret, last):
    extra = (["gain"], {"epsilon": 1e-20}) if last == "LayerNormalization" else ([], {})
    nodes = [node("Gemm", ["x", "w", "b"], ["a"]), node(last, ["a", *extra[0]], ["y"], **extra[1])]
    weights = {"w": np.abs(Z[:4]), "b": np.abs(Z[4]) * 1e-7, "gain": np.ones(4)}
    inputs = {"x": np.float32(np.abs(Z) * 1e-7)}
    model = make_model(nodes, inputs, ["y"], {k: np.float32(v) for k, v in weights.items()})
    secret.agrees(model, inputs)


@pytest.mark.parametrize("chance", ["Softmax", "Sigmoid"])
def test_the_logarithm_of_a_tiny_chance(secret, chance):
    x = np.array([[0, -15, -19, -40.0]])
    nodes = [node(chance, ["x"], ["p"]), node("Log", ["p"], ["y"])]
    secret.load(make_model(nodes, {"x": x}, ["y"]))
    secret.start({"x": x})
    expected = x - (np.logaddexp(0, x) if chance == "Sigmoid" else np.logaddexp.reduce(x, 1))
    assert_close(secret.result("y"), expected)


def test_the_chance_of_either_class_keeps_its_digits_in_floats(secret):
    classifier = LogisticRegression()
    model, _ = exported(classifier, Z, TARGET > 0)
    secret.load(model, "--floats")
    secret.start({"X": np.float32(Z * 4)})
    scores = classifier.decision_function(Z * 4)[:, None] * [-1, 1]
    assert scores.min() < -30
    assert_close(np.log(secret.result("output_probability")), -np.logaddexp(0, -scores), 1e-5)


def test_a_large_intercept_does_not_hide_scores_that_have_none(secret):
    nodes = [node("Gemm", ["x", "w", "b"], ["s"]), node("ArgMax", ["s"], ["y"], axis=1)]
    weights = {"w": np.float32(Z[:4] * 1e-9), "b": np.float32([0, -1, 0, -2])}
    inputs = {"x": np.float32(Z)}
    secret.agrees(make_model(nodes, inputs, ["y"], weights), inputs)


def test_a_model_that_shows_no_scale_takes_any(secret):
    model, inputs = exported(RidgeClassifier(fit_intercept=False), Z)
    secret.agrees(model, inputs)
    for size in 0, 1e-20, 1e20:
        secret.check(model, {"X": inputs["X"] * np.float32(size)})


def test_a_sample_of_tiny_inputs_keeps_floats(secret):
    model, inputs = exported(RidgeClassifier(fit_intercept=False), Z * 1e-8)
    np.save(secret.folder / "rows.npy", inputs["X"][:5])
    assert "stay floats" in secret.agrees(model, inputs, "--sample", secret.folder / "rows.npy")


def convolutions(*gains):
    """Layers that each multiply by about their gain, as batch norms do after tiny values."""
    rng = np.random.default_rng(0)
    names = ["x", *(f"h{at}" for at in range(len(gains) - 1)), "y"]
    nodes = [
        helper.make_node("Conv", [names[at], f"w{at}"], [names[at + 1]]) for at in range(len(gains))
    ]
    weights = {
        f"w{at}": (gain * rng.uniform(-1, 1, (3, 3, 1, 1))).astype(np.float32)
        for at, gain in enumerate(gains)
    }
    x = (rng.uniform(0, 1, (4, 3, 5, 5)) / np.prod(gains)).astype(np.float32)
    return make_model(nodes, {"x": x}, ["y"], weights), {"x": x}


def test_a_network_whose_first_layer_shows_tiny_inputs(secret):
    secret.agrees(*convolutions(60, 300, 50), tolerance=1e-3)


def test_a_network_that_hides_its_tiny_inputs_refuses_them_in_the_narrow_ring(secret):
    model, inputs = convolutions(1, 300, 300)
    assert "fixed(12, 16)" in secret.load(model).stdout
    done = secret.start(inputs, check=False)
    assert done.returncode == 1 and "--floats" in done.stderr
    secret.agrees(model, inputs, "--floats")


@pytest.mark.parametrize(
    "text",
    [
        "a = Conv x w tiny; y = Relu a",
        "a = Conv x w; r = Relu a; y = Max r tiny",
        "a = Conv x w; b = Mul x tiny; y = Add a b",
    ],
)
@pytest.mark.parametrize("size", [3e-5, 1e-9, 1e-30])
def test_the_owner_of_weights_that_a_narrow_type_rounds_away_does_not_refuse_them(
    secret, text, size
):
    inputs = {"x": np.float32(Z[:15].reshape(5, 3, 2, 2)[..., [0, 1, 1]])}
    weights = {"w": np.float32(Z[:3, :3, None, None]), "tiny": np.float32([1, -0.7, 0.2]) * size}
    model = make_model(chain(text), inputs, ["y"], weights)
    secret.agrees(model, inputs, "--fixed", "12,16", tolerance=1e-3)


def test_huge_centres_are_no_sign_of_tiny_features(secret):
    x = (2e7 + 1e7 * np.random.default_rng(0).normal(size=(100, 4))).astype(np.float32)
    secret.agrees(to_onnx(KMeans(3, random_state=0).fit(x), x[:1]), {"X": x}, tolerance=1e-3)
