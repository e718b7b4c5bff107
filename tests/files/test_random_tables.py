"""Random tables that pandas and NumPy write, that a graph loads or changes, and that they read."""

import datetime
import decimal
import os

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SEEDS = range(int(os.environ.get("MOOSE_FUZZ_ROUNDS", "60")))
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = ["bool", *INTEGERS, "float16", "float32", "float64"]
WORDS = np.array(["ant", "b, c", 'd "e"', "né", "two\nlines"], object)
DAY = pd.Timestamp("2024-03-30")

# Each makes a column from small whole numbers.
OTHERS = {
    "nullable integers": lambda n: pd.array(n, "Int16"),
    "nullable floats": lambda n: pd.array(n / 4, "Float32"),
    "nullable booleans": lambda n: pd.array(n > 2, "boolean"),
    "arrow integers": lambda n: pd.array(n, "int32[pyarrow]"),
    "text": lambda n: WORDS[n % 5],
    "strings": lambda n: pd.array(WORDS[n % 5], "string"),
    "bytes": lambda n: [bytes([it]) for it in n],
    "categories": lambda n: pd.Categorical(WORDS[n % 5], WORDS[::-1], ordered=True),
    "times": lambda n: DAY + pd.to_timedelta(n, unit="h"),
    "zoned times": lambda n: (DAY + pd.to_timedelta(n, unit="D")).tz_localize("Europe/Paris"),
    "durations": lambda n: pd.to_timedelta(n, unit="D").as_unit("s"),
    "fine durations": lambda n: pd.to_timedelta(n, unit="ns"),
    "dates": lambda n: [datetime.date(2024, 1, 1 + it) for it in n],
    "periods": lambda n: pd.PeriodIndex.from_ordinals(n, freq="M"),
    "intervals": lambda n: pd.IntervalIndex.from_arrays(n / 2, n + 1.0),
    "decimals": lambda n: [decimal.Decimal(int(it)) / 4 for it in n],
    "lists": lambda n: [[it] * (it % 3) for it in n],
    "records": lambda n: [{"a": it, "b": [str(it)]} for it in n],
    "nothing": lambda n: [None] * len(n),
}
INDEXES = [
    lambda n: pd.RangeIndex(len(n)),
    lambda n: pd.RangeIndex(10, 10 + 2 * len(n), 2, name="row"),
    pd.Index,
    lambda n: pd.Index(n, name="id"),
    lambda n: pd.Index(WORDS[n % 5], name="who"),
    lambda n: OTHERS["zoned times"](n).rename("when"),
    OTHERS["durations"],
    lambda n: pd.CategoricalIndex(WORDS[n % 5]),
    lambda n: pd.MultiIndex.from_arrays([n, WORDS[n % 5]], names=["id", None]),
]


def pick(random, options):
    return list(options)[random.integers(len(options))]


def numbers(random, shape, dtype=None):
    dtype = np.dtype(dtype or pick(random, NUMBERS))
    if dtype.kind != "f":
        return random.integers(0, 2 if dtype.kind == "b" else pick(random, [3, 127]), shape, dtype)
    values = random.normal(0, 300, shape).round(pick(random, [0, 3, 17]))
    return np.where(random.random(shape) < pick(random, [0, 0.4]), np.nan, values).astype(dtype)


def random_table(random, rows):
    """The table, and the names of its columns of plain numbers."""
    plain = {f"x{at}": numbers(random, rows) for at in range(random.integers(1, 4))}
    columns = dict(plain)
    for kind in random.choice(list(OTHERS), 6):
        column = pd.Series(OTHERS[kind](random.integers(0, 9, rows)))
        columns[str(kind)] = column.mask(random.random(rows) < pick(random, [0, 0.3]))
    frame = pd.DataFrame(columns)[random.permutation(list(columns)).tolist()]
    frame.index = pick(random, INDEXES)(random.integers(0, 9, rows))
    frame.attrs = {"source": "lab"}
    return frame, list(plain)


def change(files, random, name, frame, plain):
    """Has a graph copy a column of numbers to a new one, and replace any one with new values."""
    source, target = pick(random, plain), pick(random, frame.columns)
    values = numbers(random, len(frame))
    np.save(files / "values.npy", values)
    ops = [
        {"name": "x", "op": "load", "key": f"{name}#{source}"},
        {"name": "values", "op": "load", "key": "values.npy"},
        {"op": "save", "inputs": ["x"], "key": f"{name}#risk"},
        {"op": "save", "inputs": ["values"], "key": f"{name}#{target}"},
    ]
    files.run(ops)
    return source, target, values


@pytest.mark.parametrize("seed", SEEDS)
def test_a_save_into_parquet_changes_nothing_else(files, seed):
    random, path = np.random.default_rng(seed), files / "t.parquet"
    frame, plain = random_table(random, pick(random, [0, 1, 7, 7, 40]))
    frame.to_parquet(
        path,
        index=pick(random, [None, None, True, False]),
        row_group_size=pick(random, [3, None]),
        compression=pick(random, ["snappy", "zstd", None]),
        write_page_index=pick(random, [False, True]),
    )
    expected, schema = pd.read_parquet(path), pq.read_schema(path)

    source, target, values = change(files, random, path.name, frame, plain)

    expected["risk"] = expected[source]
    expected[target] = values
    saved = pd.read_parquet(path)
    pd.testing.assert_frame_equal(saved, expected, check_exact=True, check_index_type=True)
    assert saved.attrs == frame.attrs
    for field in schema:
        assert field.name == target or pq.read_schema(path).field(field.name).equals(field, True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_save_into_csv_changes_nothing_else(files, seed):
    random, sep = np.random.default_rng(seed), ",;\t"[seed % 3]
    frame, plain = random_table(random, pick(random, [1, 7, 40]))
    frame = frame.astype({name: float for name in plain if frame[name].dtype.kind == "f"})
    # pandas gives these a decimal point, whatever the mark of the other columns.
    frame = frame.drop(columns=["decimals", "nullable floats"], errors="ignore").assign(kept=0.5)
    path = files / "t.csv"
    frame.to_csv(
        path, sep=sep, decimal=",."[sep != ";"], lineterminator=pick(random, ["\n", "\r\n"])
    )
    options = {"sep": sep, "decimal": ",."[sep != ";"]}
    before = pd.read_csv(path, sep=sep, dtype=str, keep_default_na=False)

    source, target, values = change(files, random, path.name, frame.drop(columns="kept"), plain)

    after = pd.read_csv(path, sep=sep, dtype=str, keep_default_na=False)
    assert list(after) == [*before, "risk"]
    pd.testing.assert_frame_equal(after.drop(columns=[target, "risk"]), before.drop(columns=target))
    saved = pd.read_csv(path, **options)
    assert_allclose(saved["risk"], frame[source].astype(float), 1e-12, strict=True)
    assert_allclose(saved[target].astype(float), values.astype(float), 1e-12)


WRITERS = [
    lambda path, x: np.savetxt(path, x),
    lambda path, x: np.savetxt(path, x, "%s"),
    lambda path, x: np.savetxt(path, x, "%.17g", ","),
    lambda path, x: np.savetxt(path, x, "%s", header=" ".join("abc"[: x.shape[1]])),
    lambda path, x: pd.DataFrame(x).to_csv(path),
    lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
    lambda path, x: pd.DataFrame(x).to_csv(path, index=False, header=False),
    lambda path, x: pd.DataFrame(x).add_prefix("c").to_csv(path, index=False),
    lambda path, x: pd.DataFrame(x).add_prefix("c").to_csv(path, index=False, sep="\t"),
    lambda path, x: pd.DataFrame(x).add_prefix("c").to_csv(path, index=False, sep=";", decimal=","),
]


def test_a_matrix_in_text_loads_as_itself_or_is_refused(files):
    loaded = 0
    for seed in range(5 * len(SEEDS)):
        random = np.random.default_rng(seed)
        shape = pick(random, [1, 2, 5]), random.integers(1, 4)
        matrix = numbers(random, shape, pick(random, ["bool", "int64", "float64", "float64"]))
        WRITERS[seed % len(WRITERS)](files / "t.csv", matrix)
        found = files.graph_load("t.csv")
        if not isinstance(found, str):
            text = (files / "t.csv").read_text()
            assert_array_equal(found, matrix.astype(float), text, strict=True)
            loaded += 1
    assert loaded > 3 * len(SEEDS)
