"""CSV, TSV and Parquet, against pandas and pyarrow."""

import csv
import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

FRAME = pd.DataFrame(
    {"name": ['a "b"', "c,\nd", "né"], "age": [30, 41, -2], "pay": [0.1, 1e-300, 1234.5]}
)
WRITE = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
READ = {
    "csv": pd.read_csv,
    "tsv": lambda path: pd.read_csv(path, sep="\t"),
    "parquet": pd.read_parquet,
}
formats = pytest.mark.parametrize("kind", WRITE)


@formats
def test_picking_columns(files, kind):
    WRITE[kind](FRAME, files / f"t.{kind}")
    files.assert_loads(f"t.{kind}", FRAME[["pay", "age"]].to_numpy(), ["pay", "AGE"])
    files.assert_loads(f"t.{kind}#age", [30, 41, -2])
    files.assert_loads(f"t.{kind}#name", list(FRAME["name"]))
    assert '"name", "age", "pay"' in files.refusal(f"t.{kind}", ["agee"])
    assert '"name" is text' in files.refusal(f"t.{kind}")
    assert files.types(f"t.{kind}") == {
        "name": ("string", [3]),
        "age": ("int64", [3]),
        "pay": ("float64", [3]),
    }


@formats
@pytest.mark.parametrize("target", READ)
def test_tables_convert_with_names_and_dtypes(files, kind, target):
    WRITE[kind](FRAME, files / f"in.{kind}")
    files.convert(f"in.{kind}", f"out.{target}")
    pd.testing.assert_frame_equal(READ[target](files / f"out.{target}"), FRAME, check_exact=True)


def test_every_dtype_both_ways(files, matrix):
    pq.write_table(pa.table(dict(zip("abc", matrix.T, strict=True))), files / "in.parquet")
    files.assert_loads("in.parquet", matrix)
    files.save("out.parquet", matrix)
    assert_array_equal(pd.read_parquet(files / "out.parquet").to_numpy(), matrix, strict=True)
    files.save("out.csv", matrix)
    assert READ["csv"](files / "out.csv").astype(object).to_numpy().tolist() == matrix.tolist()
    assert files.load("out.csv").tolist() == matrix.tolist()


@formats
def test_saving_a_column_keeps_the_others(files, kind):
    frame = FRAME.assign(gap=[1.5, None, 2], day=["2024-01-02"] * 3)
    WRITE[kind](frame, files / f"t.{kind}")
    files.save(f"t.{kind}#score", np.array([0.5, 1.5, 2.5]))
    files.save(f"t.{kind}#age", np.array([[1], [2], [3]]))
    expected = frame.assign(score=[0.5, 1.5, 2.5], age=[1, 2, 3])
    pd.testing.assert_frame_equal(READ[kind](files / f"t.{kind}"), expected)
    np.save(files / "short.npy", [1, 2])
    assert "2 rows" in files.refusal("short.npy", target=f"t.{kind}#more")


@formats
def test_pandas_missing_values_are_nan_in_floats_only(files, kind):
    frame = pd.DataFrame({"a": [1.5, None, 2], "b": [1, 2, 3], "c": pd.array([1, None, 3])})
    WRITE[kind](frame, files / f"t.{kind}")
    files.assert_loads(f"t.{kind}", frame.to_numpy(float, na_value=np.nan))
    message = files.graph_load(f"t.{kind}#c", dtype="int64")
    assert "is empty" in message and ("row 2" if kind == "parquet" else "line 3") in message
    WRITE[kind](frame[["a"]], files / f"t.{kind}")
    files.assert_loads(f"t.{kind}#a", frame["a"])


def test_pandas_row_of_nan_is_not_dropped(files):
    frame = pd.DataFrame({"a": [1.5, None, 2], "b": [1.5, None, 2]})
    frame.to_csv(files / "t.csv", index=False)
    assert "line 3 has only empty cells" in files.refusal("t.csv")
    frame.to_csv(files / "t.csv", index=False, na_rep="nan")
    files.assert_loads("t.csv", frame)


def test_pandas_header_of_truth_values(files):
    counts = pd.crosstab(np.array([1, 1, 2]), np.array([False, True, True]))
    counts.to_csv(files / "t.csv", index=False)
    files.assert_loads("t.csv", counts)
    (counts > 0).to_csv(files / "t.csv", index=False)
    assert "could be a header" in files.refusal("t.csv")


@pytest.mark.parametrize("name", [None, "id"])
def test_pandas_index_is_no_column(files, name):
    frame = pd.DataFrame({"a": [1.5, 2.5, 0]}, index=pd.Index([7, 3, 4], name=name))
    frame.to_parquet(files / "t.parquet")
    files.assert_loads("t.parquet", frame.to_numpy())
    files.assert_loads(f"t.parquet#{name or '__index_level_0__'}", frame.index)
    frame.rename_axis(None).to_csv(files / "t.csv")
    assert "index=False" in files.refusal("t.csv")
    files.assert_loads("t.csv", frame.to_numpy(), ["a"])


def test_parquet_integers_that_are_not_numbers(files):
    columns = {
        "wait": pd.to_timedelta([1], unit="D"),
        "month": pd.period_range("2024-01", "2024-01"),
    }
    pd.DataFrame(columns).to_parquet(files / "t.parquet")
    assert "durations" in files.refusal("t.parquet#wait")
    assert "pandas.period" in files.refusal("t.parquet#month")


def test_saving_into_parquet_keeps_pandas_labels(files):
    frame = pd.DataFrame(np.eye(2), index=pd.RangeIndex(5, 9, 2, name="id"))
    frame.attrs = {"limit": float("inf"), "big": 10**30}
    frame.to_parquet(files / "t.parquet")
    for label in [1, 2, "risk", "more"]:
        frame[label] = [3, 4]
        files.save(f"t.parquet#{label}", [3, 4])
        saved = pd.read_parquet(files / "t.parquet")
        pd.testing.assert_frame_equal(saved, frame)
        assert saved.attrs == pq.read_table(files / "t.parquet").to_pandas().attrs == frame.attrs
    for labels in [[0.5], pd.MultiIndex.from_tuples([("a", "b")])]:
        pd.DataFrame([1, 2], columns=labels).to_parquet(files / "t.parquet")
        assert "labels" in files.refusal("saved.npy", target="t.parquet#risk")


@formats
def test_replacing_every_column_may_change_the_rows(files, kind):
    WRITE[kind](pd.DataFrame({"a": [1, 2, 3]}), files / f"t.{kind}")
    files.save(f"t.{kind}#a", [0.5, 1.5])
    pd.testing.assert_frame_equal(READ[kind](files / f"t.{kind}"), pd.DataFrame({"a": [0.5, 1.5]}))


def test_saving_into_parquet_updates_sparks_schema(files):
    key = b"org.apache.spark.sql.parquet.row.metadata"
    field = {"name": "a", "type": "long", "nullable": True, "metadata": {"comment": "kept"}}
    schema = json.dumps({"type": "struct", "fields": [field]})
    pq.write_table(pa.table({"a": [1]}, metadata={key: schema}), files / "t.parquet")
    files.save("t.parquet#b", [0.5])
    kept, added = json.loads(pq.read_metadata(files / "t.parquet").metadata[key])["fields"]
    assert (kept, added["name"], added["type"]) == (field, "b", "double")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saving_into_csv_changes_only_those_cells(files, encoding):
    old = 'Sales\r\n\r\n;né; "a" ;b;\r\n;x;1,50;7;\r\n\r\n;"y\nz";02;8;'
    new = 'Sales\r\n\r\n;né; "a" ;b;c;\r\n;x;1,50;0,5;0,5;\r\n\r\n;"y\nz";02;2,0;2,0;'
    (files / "t.csv").write_bytes(old.encode(encoding))
    for name in "bc":
        files.save(f"t.csv#{name}", [0.5, 2])
    assert (files / "t.csv").read_bytes() == new.encode(encoding)
    (files / "t.csv").write_text("a,a\n1,2\n3,4\n")
    assert "two of its columns" in files.refusal("saved.npy", target="t.csv#a")


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4"])
@pytest.mark.parametrize("pages", ["1.0", "2.0"])
def test_parquet_of_many_row_groups(files, compression, pages):
    values = np.random.default_rng(0).random((7000, 11))
    table = pa.table({f"c{i}": column for i, column in enumerate(values.T)})
    options = {"compression": compression, "data_page_version": pages, "row_group_size": 3000}
    pq.write_table(table, files / "t.parquet", **options)
    files.assert_loads("t.parquet", values)


def test_parquet_logical_types(files):
    columns = {
        "nested": [{"a": 1, "b": [2]}],
        "price": [decimal.Decimal("-12.34")],
        "when": pa.array([1], pa.timestamp("ns")),
        "kind": pa.array(["x"]).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), files / "t.parquet")
    files.assert_loads("t.parquet#price", [-12.34])
    files.assert_loads("t.parquet#kind", ["x"])
    assert "times" in files.refusal("t.parquet#when")
    assert "records" in files.refusal("t.parquet#nested")
    files.save("t.parquet#new", [1])
    assert pq.read_table(files / "t.parquet")["nested"].to_pylist() == columns["nested"]


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"lineterminator": "\r\n"}])
@pytest.mark.parametrize("note", ["plain", 'two\n"lines"'])
def test_csv_of_many_blocks(files, options, note):
    values = np.random.default_rng(0).standard_normal((40_000, 4))
    frame = pd.DataFrame(values, columns=list("abcd")).assign(note=note)
    frame.to_csv(files / "t.csv", index=False, **options)
    files.assert_loads("t.csv", values, list("abcd"))
    frame.loc[39_000, "b"] = None
    frame.to_csv(files / "t.csv", index=False, na_rep="?", **options)
    assert f"line {2 + 39_000 * len(note.splitlines())}:" in files.refusal("t.csv#b")


@pytest.mark.parametrize("options", [{}, {"delimiter": ","}, {"delimiter": ",", "header": "a,b"}])
def test_numpy_savetxt(files, options):
    values = np.array([[0, 1], [0.1, 2], [np.nan, -np.inf]])
    np.savetxt(files / "t.csv", values, **options)
    files.assert_loads("t.csv", values)


def test_numpy_savetxt_of_integers(files):
    np.savetxt(files / "t.csv", [[34, 120], [51, 135]], fmt="%d")
    assert "between cells or between thousands" in files.refusal("t.csv")
    np.savetxt(files / "t.csv", [[34, 120], [51, 98]], fmt="%d")
    files.assert_loads("t.csv", [[34, 120], [51, 98]])


@pytest.mark.parametrize("fmt", ["%.18e", "%d"])
def test_numpy_savetxt_with_names(files, fmt):
    values = np.array([[30, 123], [41, 200]], int if fmt == "%d" else float)
    np.savetxt(files / "t.csv", values, fmt=fmt, header="age pay")
    files.assert_loads("t.csv", values)
    files.save("t.csv#more", values[:, 0] + 1)
    files.save("t.csv#age", values[:, 0])
    assert_array_equal(np.loadtxt(files / "t.csv")[:, :2], values)
    files.assert_loads("t.csv#age", values[:, 0])
    files.assert_loads("t.csv#pay", values[:, 1])


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({2020: [1.5, 2.5], 2021: [3.5, 4.5]}),
        pd.DataFrame({2021: [1, 2], 2020: [3, 4]}),
        pd.DataFrame({7: [1.5, 2.5], 3: [3.5, 4.5]}),
        pd.DataFrame([[5, 6, 7], [8, 9, 10]]),
        pd.Series([5, 6, 7]).to_frame(),
        pd.Series([1, 0, 1]).to_frame(),
    ],
)
def test_a_header_of_numbers_needs_an_answer(files, frame):
    frame.to_csv(files / "t.csv", index=False)
    assert "could be a header" in files.refusal("t.csv")
    names = [str(name) for name in frame.columns]
    files.assert_loads("t.csv", frame.to_numpy(), names)
    positions = [f"col_{at}" for at in range(len(names))]
    files.assert_loads("t.csv", np.vstack([frame.columns, frame]), positions)
    files.convert("t.csv", "t.parquet", names)
    pd.testing.assert_frame_equal(pd.read_parquet(files / "t.parquet"), frame.rename(columns=str))


def test_what_excel_saves_by_default(files):
    (files / "t.csv").write_text("Größe;n\n1,5;1\n2,5;2\n", encoding="cp1252")
    files.assert_loads("t.csv#n", [1, 2])
    assert 'not UTF-8: save the file as "CSV UTF-8"' in files.refusal("t.csv#Größe")
    assert "CSV UTF-8" in files.refusal("t.csv", target="t.parquet")
    for name in ["t.xlsx", "t.XLS"]:
        (files / name).write_bytes(b"PK\x03\x04")
        assert "CSV UTF-8" in files.refusal(name)


def test_text_stays_text_in_a_spreadsheet(files):
    texts = ["=1+1", "+1", "-x", "@a", "\t=1", " =1", "007", "1-2", "TRUE", "", "'=1", "x;=1", "'a"]
    files.save("t.csv#=name", np.array(texts))
    with open(files / "t.csv", newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", *("'" + text for text in texts[:-2]), "x;=1", "'a"]
    assert '"x;=1"' in (files / "t.csv").read_text()
    files.assert_loads("t.csv#=name", texts)


def test_sizes_out_of_all_proportion(files):
    np.save(files / "wide.npy", np.zeros((0, 2**40)))
    assert "limit" in files.refusal("wide.npy", target="t.csv")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int8), ["x" * 100_000])
    pq.write_table(pa.table({"a": repeated}), files / "t.parquet", write_statistics=False)
    assert "limit" in files.refusal("t.parquet")


@formats
def test_integers_with_gaps_load_as_floats(files, kind):
    WRITE[kind](pd.DataFrame({"a": [1, 2], "n": pd.array([7, None])}), files / f"t.{kind}")
    found = files.graph_load(f"t.{kind}", dtype="float32")
    assert_array_equal(found, np.float32([[1, 7], [2, np.nan]]), strict=True)
    assert_array_equal(files.graph_load(f"t.{kind}#n", dtype="float64"), [7, np.nan])


def test_a_named_range_index_is_read_by_name(files):
    frame = pd.DataFrame({"a": np.arange(5000.0)}, index=pd.RangeIndex(10, -14990, -3, name="pid"))
    frame.to_parquet(files / "t.parquet", row_group_size=3000)
    files.assert_loads("t.parquet", frame)
    files.assert_loads("t.parquet#pid", frame.index)
    files.assert_loads("t.parquet", frame.reset_index(), ["pid", "a"])
    pq.write_table(pa.Table.from_pandas(frame)[1:], files / "t.parquet")
    assert "no column" in files.refusal("t.parquet#pid")
