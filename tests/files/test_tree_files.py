"""JSON, MessagePack and CBOR."""

import json

import cbor2
import msgpack
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

DUMPS = {"json": lambda it: json.dumps(it).encode(), "msgpack": msgpack.packb, "cbor": cbor2.dumps}


@pytest.fixture(params=DUMPS)
def write(request, files):
    def write(value):
        (files / f"x.{request.param}").write_bytes(DUMPS[request.param](value))
        return f"x.{request.param}"

    return write


@pytest.mark.parametrize(
    "value",
    [
        [[1, 2], [3, -4]],
        [1, 2.5],
        [True, False],
        [2**64 - 1, 2**63],
        [["a"], ['NaN "NaN']],
        [float("nan"), float("-inf"), 1],
        [[], []],
        0.1,
    ],
    ids=str,
)
def test_nested_lists_load_as_numpy_makes_them(files, write, value):
    files.assert_loads(write(value), value)


def test_described_tensors_and_fields(files, write):
    described = {"metadata": {"shape": [2, 1], "dtype": "float32", "by": "me"}, "data": [1, 0.1]}
    files.assert_loads(write(described), np.float32([[1], [0.1]]))
    assert files.inspect(write(described))["metadata"] == {"by": "me"}
    name = write({"w": described, "layer": {"b": [1, 2]}, "note": None})
    files.assert_loads(f"{name}#w", np.float32([[1], [0.1]]))
    files.assert_loads(f"{name}#layer/b", [1, 2])
    assert '"w", "layer/b"' in files.refusal(f"{name}#v")


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([[1, 2], [3]], "ragged"),
        ([[1], 2], "ragged"),
        ([1, [2]], "ragged"),
        ({"metadata": {"shape": [1, 2], "dtype": "int8"}, "data": [[1, None]]}, "[0, 1] is null"),
        ([1, "2"], "a string"),
        ({"metadata": {"shape": [2**40]}, "data": [1]}, "takes"),
        ({"metadata": {"shape": [1], "dtype": "uint8"}, "data": [256]}, "uint8"),
        ({"metadata": {"shape": [1], "dtype": "int32"}, "data": [1.5]}, "int32"),
        ({"metadata": {"shape": [1], "dtype": "float16"}, "data": [1e9]}, "float16"),
        (json.loads("[" * 110 + "]" * 110), "limit"),
    ],
)
def test_refusals(files, write, value, cause):
    assert cause in files.refusal(write(value))


def test_null_is_nan_among_floats(files):
    frame = pd.DataFrame([[1.5, np.nan]])
    frame.to_json(files / "x.json", orient="values")
    files.assert_loads("x.json", frame)


def test_cbor_tags_do_not_pass_for_numbers(files):
    (files / "x.cbor").write_bytes(cbor2.dumps({"t": cbor2.CBORTag(4, [-2, 314]), "x": [1]}))
    files.assert_loads("x.cbor#x", [1])
    assert "tagged" in files.refusal("x.cbor#t")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_saved_on_windows(files, encoding):
    (files / "x.json").write_bytes("[1,\r\n2]\r\n".encode(encoding))
    files.assert_loads("x.json", [1, 2])


def test_json_round_trips_exactly(files, matrix):
    if matrix.dtype.kind == "f":
        matrix[0] = np.nan, -np.inf, -0.0
    files.save("x.json", np.asfortranarray(matrix))
    saved = json.loads((files / "x.json").read_text(), parse_constant=pytest.fail)
    again = np.array(saved["data"], saved["metadata"]["dtype"]).reshape(saved["metadata"]["shape"])
    assert_array_equal(again, matrix, strict=True)
    assert files.load("x.json").tobytes() == matrix.tobytes()


def test_saves_change_only_their_field(files):
    new = '{"metadata":{"shape":[1],"dtype":"int64"},"data":[5]}'
    text = """{
      "gap": NaN,
      "g": {"a": %s, "b": 1.50%s},
      "w": {"metadata": {"shape": %s, "by": "me"%s}, "data": %s, "note": [-Infinity]}
    }"""
    (files / "x.json").write_text(text % ("[777]", "", "[2]", "", "[8, 9]"))
    for name in ["g/a", "g/c", "w"]:
        files.save(f"x.json#{name}", [5])
        files.assert_loads(f"x.json#{name}", [5])
    expected = text % (new, f',"c":{new}', "[1]", ',"dtype":"int64"', "[5]")
    assert (files / "x.json").read_text() == expected


def test_saves_keep_other_fields(files):
    (files / "x.json").write_text('{"id": 123456789012345678901234567890, "g": {"a": [1]}}')
    files.save("x.json#y", np.arange(2))
    saved = json.loads((files / "x.json").read_text())
    assert saved["id"] == 123456789012345678901234567890 and saved["y"]["data"] == [0, 1]
    assert "would drop" in files.refusal("saved.npy", target="x.json")
    assert "would drop" in files.refusal("saved.npy", target="x.json#g")
