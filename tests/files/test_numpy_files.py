"""`.npy`, `.npz`, gzip and pickles, against NumPy."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from numpy.lib import format as npy
from numpy.testing import assert_array_equal

X = np.arange(24.0).reshape(2, 3, 4)


def npy_bytes(array, **options):
    out = io.BytesIO()
    npy.write_array(out, array, **options)
    return out.getvalue()


@pytest.mark.parametrize("order", "<>")
def test_every_dtype_in_either_byte_order(files, matrix, order):
    np.save(files / "x.npy", matrix.astype(matrix.dtype.newbyteorder(order)))
    files.assert_loads("x.npy", matrix)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(
    "array",
    [np.asfortranarray(X), np.array(2.5), np.zeros((0, 3)), np.array([["a", "né😀"], ["", "b"]])],
)
def test_versions_layouts_and_strings(files, version, array):
    (files / "X.NPY").write_bytes(npy_bytes(array, version=version))
    files.assert_loads("X.NPY", array)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz_members(files, write):
    write(files / "a.npz", x=np.asfortranarray(X), y=np.arange(3), bad=np.array([{}]))
    files.assert_loads("a.npz#x", X)
    files.assert_loads("a.npz#y.npy", np.arange(3))
    assert files.types("a.npz") == {
        "x": ("float64", [2, 3, 4]),
        "y": ("int64", [3]),
        "bad": (None, None),
    }
    assert '"x", "y"' in files.refusal("a.npz#z")
    assert '"x", "y"' in files.refusal("a.npz")


def test_npz_in_zip64(files, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    np.savez(files / "a.npz", w=X + 1, x=X)
    monkeypatch.undo()
    assert b"PK\x06\x06" in (files / "a.npz").read_bytes()
    files.assert_loads("a.npz#x", X)
    files.assert_loads("a.npz#x.npy", X)


def test_saving_to_npz_keeps_its_other_arrays(files):
    np.savez_compressed(files / "a.npz", kept=X, replaced=X, odd=np.array([1j]))
    files.save("a.npz#replaced.npy", np.arange(2))
    files.save("a.npz#new", np.array(True))
    with np.load(files / "a.npz") as saved:
        assert saved.files == ["kept", "replaced", "odd", "new"]
        assert_array_equal(saved["kept"], X)
        assert_array_equal(saved["replaced"], [0, 1])
        assert saved["odd"] == [1j] and saved["new"]


@pytest.mark.parametrize(
    "extension", ["npy", "npz", "safetensors", "h5", "json", "csv", "tsv", "parquet"]
)
def test_gzip_around_every_writable_format(files, extension):
    files.save(f"x.{extension}.gz", X[0])
    plain = gzip.decompress((files / f"x.{extension}.gz").read_bytes())
    (files / f"plain.{extension}").write_bytes(plain)
    files.assert_loads(f"plain.{extension}", X[0])
    (files / f"y.{extension}.GZ").write_bytes(gzip.compress(plain[:9]) + gzip.compress(plain[9:]))
    files.assert_loads(f"y.{extension}.GZ", X[0])


@pytest.mark.parametrize("extension", ["pkl", "pickle", "pyd", "pt", "pth", "npy"])
def test_pickles_are_refused_with_advice(files, extension):
    data = npy_bytes(np.array([{}])) if extension == "npy" else pickle.dumps(X)
    (files / f"x.{extension}").write_bytes(data)
    assert "numpy.save" in files.refusal(f"x.{extension}")


def test_a_header_from_python_2(files):
    data = npy_bytes(X).replace(b"(2, 3, 4), }   ", b"(2L, 3L, 4L), }")
    assert b"2L" in data
    (files / "x.npy").write_bytes(data)
    files.assert_loads("x.npy", X)
    (files / "x.npy").write_bytes(npy_bytes(X[0, 0, :2]).replace(b"(2,), } ", b"(2L,), }"))
    files.assert_loads("x.npy", [0.0, 1.0])


def test_an_unknown_format_is_not_called_missing(files):
    (files / "t.nc").write_bytes(b"CDF\x01")
    assert "names no format" in files.refusal("t.nc#x")


def test_corruption_is_noticed(files):
    np.savez(files / "a.npz", x=X)
    stored = (files / "a.npz").read_bytes()
    (files / "a.npz").write_bytes(stored.replace(X[1].tobytes(), X[0].tobytes()))
    assert "checksum" in files.refusal("a.npz#x")
    (files / "two.npy").write_bytes(npy_bytes(X) * 2)
    assert "several arrays" in files.refusal("two.npy")
    np.save(files / "records.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))
    assert "structured" in files.refusal("records.npy")


def test_headers_that_promise_too_much(files):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    (files / "x.npy").write_bytes(header.getvalue())
    assert "promises" in files.refusal("x.npy")
    (files / "x.npy.gz").write_bytes(gzip.compress(header.getvalue()))
    assert "limit" in files.refusal("x.npy.gz")
    (files / "y.npy").write_bytes(b"\x93NUMPY\x02\x00\xff\xff\xff\xff{")
    assert "limit" in files.refusal("y.npy")


def test_bombs_and_deep_wrapping(files):
    (files / "x.txt.gz.gz").write_bytes(gzip.compress(gzip.compress(b"a" * 2**20) * 100))
    assert "unpacks past the limit" in files.refusal("x.txt.gz.gz")
    data = npy_bytes(X)
    for _ in range(6):
        data = gzip.compress(data)
    (files / ("x.npy" + ".gz" * 6)).write_bytes(data)
    assert "layers" in files.refusal("x.npy" + ".gz" * 6)
