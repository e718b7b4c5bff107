"""Every estimator that skl2onnx converts, and pipelines of the boosting libraries, as their users
export them. Each case gives a model and inputs, of which half were not trained on."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pandas as pd
from skl2onnx import to_onnx, update_registered_converter
from skl2onnx._supported_operators import sklearn_operator_name_map
from skl2onnx.common import data_types, shape_calculator
from sklearn import base, compose, impute, preprocessing
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

ROWS, TRAINED = 90, 75
#: The rows that a model is run on.
ASKED = slice(2 * TRAINED - ROWS, ROWS)
CLASSES = {cls.__name__: cls for cls in sklearn_operator_name_map if cls.__name__[0] != "_"}
NUMBERS, TEXTS = ["age", "income", "score"], ["city", "plan"]
OPSETS = {"": 17, "ai.onnx.ml": 3}
TWO_CLASSES = {"GaussianProcessClassifier", "TunedThresholdClassifierCV"}
#: These take neither numbers nor categories.
FREE_TEXT = {"CountVectorizer", "TfidfVectorizer"}
#: The settings without which skl2onnx does not convert an estimator.
CHANGED = {
    "FeatureHasher": {"input_type": "string"},
    "KBinsDiscretizer": {"encode": "onehot-dense"},
    "LocalOutlierFactor": {"novelty": True},
    "NearestNeighbors": {"radius": None},
    "RandomTreesEmbedding": {"sparse_output": False},
    "VotingClassifier": {"flatten_transform": False},
}


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: dict
    fitted: object = None


def numbers(classes=3):
    """Positive features of several sizes, a class and a positive target."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(ROWS, 12))
    score = z[:, :3].sum(1) + rng.normal(size=ROWS) / 2
    label = np.digitize(score, np.quantile(score, np.arange(1, classes) / classes))
    return np.float32(np.abs(z + 4) * np.linspace(0.5, 2, 12)), 10 * label + 1, score + 10


def customers(rows=ROWS, cities=5, missing=False):
    """A table with texts, and whether each row's customer stays."""
    rng = np.random.default_rng(1)
    names = ["Oslo", "São Paulo", "東京", "a name of many more than sixteen bytes", "oslo"]
    names += [f"town {number}" for number in range(cities - len(names))]
    city, plan = rng.integers(cities, size=rows), rng.integers(3, size=rows)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows).astype(np.float32),
            "city": np.array(names)[city],
            "income": rng.lognormal(10, 1, rows).astype(np.float32),
            "plan": np.array(["free", "team", "pro"])[plan],
            "score": rng.normal(size=rows).astype(np.float32),
        }
    )
    effect = rng.normal(size=cities)[city] + plan - 1
    target = (effect + frame["score"] + (frame["age"] - 50) / 30).to_numpy()
    if missing:
        frame.loc[rng.random(rows) < 0.2, "income"] = np.nan
    return frame, target


def columns_of(frame):
    """A DataFrame as onnxruntime takes it."""
    kind = {name: object if name in TEXTS else None for name in frame}
    return {name: frame[[name]].to_numpy(kind[name], copy=True) for name in frame}


def exported(model, x, y=None, **settings):
    model.fit(x[:TRAINED], None if y is None else y[:TRAINED])
    inputs = columns_of(x[ASKED]) if isinstance(x, pd.DataFrame) else {"X": x[ASKED]}
    return Case(to_onnx(model, x[:1], **settings), inputs, model)


def pair(first, second):
    return [("first", first), ("second", second)]


def arguments(name):
    """What an estimator cannot be made without."""
    linear, tree = LogisticRegression(max_iter=1000), DecisionTreeClassifier(random_state=0)
    regressors = pair(LinearRegression(), DecisionTreeRegressor(random_state=0))
    scaler = preprocessing.StandardScaler()
    needed = {
        "CastRegressor": [LinearRegression()],
        "ColumnTransformer": [[("scaled", scaler, [0, 5]), ("mixed", PCA(2), [1, 2, 7])]],
        "FeatureUnion": [pair(scaler, PCA(2))],
        "GaussianRandomProjection": [4],
        "GridSearchCV": [linear, {"C": [0.1, 1]}],
        "MultiOutputRegressor": [LinearRegression()],
        "Pipeline": [pair(scaler, linear)],
        "StackingClassifier": [pair(linear, tree)],
        "StackingRegressor": [regressors],
        "VotingClassifier": [pair(linear, tree)],
        "VotingRegressor": [regressors],
    }
    wrappers = ["MultiOutputClassifier", "OneVsOneClassifier", "OneVsRestClassifier", "RFE"]
    wrappers += ["RFECV", "SelectFromModel", "TunedThresholdClassifierCV"]
    return needed.get(name, [linear] if name in wrappers else [])


def on_texts(model, name):
    """The converters whose input is not a matrix."""
    if name == "DictVectorizer":
        rows = [{"a": 1.0, "b": 2.0}, {"b": 3.0}]
        kind = data_types.DictionaryType(
            data_types.StringTensorType([1]), data_types.FloatTensorType([1])
        )
        return Case(to_onnx(model.fit(rows), initial_types=[("X", kind)]), {"X": rows[0]})
    texts = np.array(customers()[0]["city"], object)
    if name.startswith("Label"):
        kind = data_types.StringTensorType([None])
        return Case(to_onnx(model.fit(texts), initial_types=[("X", kind)]), {"X": texts[ASKED]})
    kind, column = data_types.StringTensorType([None, 1]), texts[:, None]
    model.fit(column if name == "FeatureHasher" else texts)
    return Case(to_onnx(model, initial_types=[("X", kind)]), {"X": column[ASKED]})


def estimator(name, classes=3, **changes):
    """The estimator of this name with its default settings, on data that suits it."""
    model = CLASSES[name](*arguments(name))
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    model.set_params(**CHANGED.get(name, {}), **changes)
    if name.startswith("Label") or name in FREE_TEXT | {"DictVectorizer", "FeatureHasher"}:
        return on_texts(model, name)
    if name.endswith("Encoder"):
        frame, target = customers()
        return exported(model, frame[TEXTS], target)
    x, label, target = numbers(2 if name in TWO_CLASSES else classes)
    y = target if base.is_regressor(model) else label
    if name.startswith("Multi") and name != "MultinomialNB":
        y = np.c_[y, y[::-1]]
    elif name == "CategoricalNB":
        x = (x % 3).astype(np.int64)
    elif name in ("BernoulliNB", "PowerTransformer", "ReplaceTransformer"):
        x = np.round(x - x.mean(0))
    elif name.endswith("Imputer"):
        x[np.random.default_rng(2).random(x.shape) < 0.1] = np.nan
    elif name.startswith("Radius"):
        x = x / 7
    elif name.startswith("GaussianProcess") or name == "KernelPCA":
        # In float32, these magnify onnxruntime's own rounding past the tolerance.
        x = x.astype(np.float64) / 4
    elif name == "KernelCenterer":
        x = x @ x[:TRAINED].T / 300
    is_forest = name in ("IsolationForest", "RandomTreesEmbedding")
    return exported(model, x, y, target_opset=OPSETS if is_forest else None)


def booster(library, task, trees=8, **settings):
    """An estimator that skl2onnx can convert inside a pipeline, as its manual has it done."""
    if library == "XGBoost":
        import xgboost
        from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost

        cls, convert = getattr(xgboost, f"XGB{task}"), convert_xgboost
    else:
        import lightgbm
        from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm

        cls, convert = getattr(lightgbm, f"LGBM{task}"), convert_lightgbm
        settings = {"verbose": -1, "min_child_samples": 3, **settings}
    shapes = getattr(shape_calculator, f"calculate_linear_{task.lower()}_output_shapes")
    options = {"nocl": [True, False], "zipmap": [True, False, "columns"]}
    options = options if task == "Classifier" else {"split": None}
    update_registered_converter(cls, library + task, shapes, convert, options=options)
    return cls(n_estimators=trees, n_jobs=1, **settings)


def prepared(encoder, numeric="passthrough"):
    steps = [("texts", encoder, TEXTS), ("numbers", numeric, NUMBERS)]
    return compose.ColumnTransformer(steps, sparse_threshold=0)


def one_hot():
    return preprocessing.OneHotEncoder(handle_unknown="ignore")


def ordinal():
    return preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def filled(step):
    return make_pipeline(impute.SimpleImputer(strategy="median"), step)


def filled_texts():
    fill = impute.SimpleImputer(missing_values="", strategy="constant", fill_value="oslo")
    return make_pipeline(fill, one_hot())


#: The steps before a booster, each on a DataFrame with texts and gaps.
STEPS = {
    "OneHotEncoder": lambda: prepared(one_hot()),
    "OrdinalEncoder": lambda: prepared(ordinal()),
    "TargetEncoder": lambda: prepared(preprocessing.TargetEncoder()),
    "imputers, a scaler and OneHotEncoder": lambda: prepared(
        filled_texts(), filled(preprocessing.StandardScaler())
    ),
}


def boosted(library, steps):
    frame, target = customers(missing=True)
    frame.loc[[3, 64, 80], "city"] = ""
    frame.loc[85, "city"] = "never seen"
    task = "Regressor" if steps == "TargetEncoder" else "Classifier"
    y = target if task == "Regressor" else np.int64(target > 0)
    model = make_pipeline(STEPS[steps](), booster(library, task))
    return exported(model, frame, y, target_opset=OPSETS)


def native(library, cities=12, rows=600, **settings):
    """A booster that splits on sets of categories, which come as their codes."""
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    frame, target = customers(rows, cities)
    frame[TEXTS] = frame[TEXTS].astype("category")
    if library == "XGBoost":
        settings = {"enable_categorical": True, "max_cat_to_onehot": 1, **settings}
    else:
        settings = {"min_data_per_group": 5, **settings}
    model = booster(library, "Regressor", **settings).fit(frame.set_axis(range(5), axis=1), target)
    x = frame.assign(**{name: frame[name].cat.codes for name in TEXTS}).to_numpy(np.float32)
    convert = getattr(onnxmltools, f"convert_{library.lower()}")
    return Case(convert(model, initial_types=[("X", FloatTensorType([None, 5]))]), {"X": x[ASKED]})


QUIET = {"verbose": False, "thread_count": 1, "allow_writing_files": False}


def saved(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(path := Path(folder, "model.onnx"), format="onnx")
        return onnx.load(path)


def catboost_model(task, classes=2, trees=8):
    import catboost

    x, label, target = numbers(classes)
    y = np.array(["no", "yes", "maybe"])[label // 10] if task == "Classifier" else target
    model = getattr(catboost, f"CatBoost{task}")(trees, **QUIET).fit(x[:TRAINED], y[:TRAINED])
    return Case(saved(model), {"features": x[ASKED]})


def catboost_pipeline():
    """CatBoost exports no categories of its own, so its model follows the encoder's."""
    import catboost

    frame, target = customers(missing=True)
    steps = exported(prepared(ordinal()), frame, target_opset=OPSETS)
    x = np.float32(steps.fitted.transform(frame))
    trees = saved(catboost.CatBoostClassifier(8, **QUIET).fit(x, np.where(target > 0, "in", "out")))
    trees.ir_version = steps.model.ir_version
    del trees.opset_import[:]
    trees.opset_import.extend(steps.model.opset_import)
    link = [(steps.model.graph.output[0].name, "features")]
    return Case(onnx.compose.merge_models(steps.model, trees, link), steps.inputs)


def quietly(make):
    def made():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return make()

    return made


ESTIMATORS = {name: quietly(partial(estimator, name)) for name in sorted(CLASSES)}
PIPELINES = {
    **{
        f"{library} after {steps}": quietly(partial(boosted, library, steps))
        for library in ("XGBoost", "LightGBM")
        for steps in STEPS
    },
    "XGBoost with native categories": quietly(partial(native, "XGBoost")),
    "LightGBM with native categories": quietly(partial(native, "LightGBM")),
    "CatBoostClassifier, two classes": partial(catboost_model, "Classifier"),
    "CatBoostClassifier, three classes": partial(catboost_model, "Classifier", 3),
    "CatBoostRegressor": partial(catboost_model, "Regressor"),
    "CatBoost after OrdinalEncoder": quietly(catboost_pipeline),
}
