import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.random.default_rng(0).integers(0, 9, (50, 7, 3)).astype(np.float32)


def test_every_dtype_both_ways(files, matrix):
    with h5py.File(files / "in.h5", "w") as file:
        file["a/b/x"] = matrix
        file.create_dataset(
            "big", data=matrix.astype(matrix.dtype.newbyteorder(">")), chunks=(3, 2)
        )
    files.assert_loads("in.h5#a/b/x", matrix)
    files.assert_loads("in.h5#/big", matrix)
    files.save("out.hdf5#a/b/x", np.asfortranarray(matrix))
    with h5py.File(files / "out.hdf5") as file:
        assert_array_equal(file["a/b/x"][()], matrix, strict=True)


@pytest.mark.parametrize("libver", ["earliest", ("v114", "v114"), "latest"], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"chunks": (8, 4, 2)},
        {"compression": "gzip"},
        {"compression": "gzip", "shuffle": True, "fletcher32": True, "chunks": (8, 4, 2)},
        {"compression": "lzf"},
        {"compression": "lzf", "shuffle": True, "chunks": (9, 7, 3)},
        {"maxshape": (None, 7, 3), "chunks": (4, 4, 3)},
        {"maxshape": (50, None, 3), "chunks": (4, 4, 3)},
        {"maxshape": (None, None, 3), "chunks": (4, 4, 3), "compression": "gzip"},
    ],
    ids=str,
)
def test_layouts_and_filters(files, options, libver):
    with h5py.File(files / "a.h5", "w", libver=libver) as file:
        file.create_dataset("x", data=X, **options)
    if libver == "latest" and "compression" in options and h5py.version.hdf5_version_tuple >= (2,):
        assert "default libver" in files.refusal("a.h5")
    else:
        files.assert_loads("a.h5", X)


def test_a_dataset_of_many_slabs(files):
    values = np.arange(3_000_000.0).reshape(-1, 100)
    with h5py.File(files / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(777, 30), compression="lzf")
    files.assert_loads("a.h5#x", values)


def test_scalars_strings_gaps_and_links(files):
    with h5py.File(files / "a.h5", "w", userblock_size=512) as file:
        file.attrs["source"] = "lab"
        file["scalar"], file["word"], file["empty"] = 2.5, "né", np.zeros((0, 3))
        file["fixed"] = np.array([b"ab", b"c"])
        file["words"] = np.array([["a", "bé"]], h5py.string_dtype())
        file.create_dataset("gaps", (6,), "i4", chunks=(2,), fillvalue=7)[2:4] = 1
        file.create_dataset("unwritten", (2,), "i4", fillvalue=7)
    expected = {
        "scalar": 2.5,
        "word": "né",
        "empty": np.zeros((0, 3)),
        "fixed": ["ab", "c"],
        "words": [["a", "bé"]],
        "gaps": np.int32([7, 7, 1, 1, 7, 7]),
        "unwritten": np.int32([7, 7]),
    }
    assert files.inspect("a.h5")["metadata"] == {"source": "lab"}
    files.convert("a.h5", "b.h5")
    with h5py.File(files / "b.h5") as copy:
        for name, value in expected.items():
            files.assert_loads(f"a.h5#{name}", value)
            dataset = (
                copy[name].asstr() if h5py.check_string_dtype(copy[name].dtype) else copy[name]
            )
            assert dataset.shape == np.shape(value)
            assert_array_equal(dataset[()], value)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_saves_keep_what_the_file_held(files, libver):
    with h5py.File(files / "a.h5", "w", libver=libver) as file:
        file.create_dataset("g/kept", data=X, compression="lzf").attrs["unit"] = "m"
        file["g/replaced"] = X
    files.save("a.h5#g/replaced", np.arange(3))
    files.save("a.h5#g/h/new", X[0])
    with h5py.File(files / "a.h5") as file:
        assert_array_equal(file["g/kept"], X)
        assert file["g/kept"].attrs["unit"] == "m"
        assert_array_equal(file["g/replaced"], [0, 1, 2])
        assert_array_equal(file["g/h/new"], X[0])
    assert "would drop" in files.refusal("saved.npy", target="a.h5#g")
    files.refusal("saved.npy", target="a.h5#g/kept/under")


SECRET = np.frombuffer(b"old secret value" * 4, np.int64)
OLD = {
    "contiguous": {"data": SECRET},
    "big-endian": {"data": SECRET.view(">i8")},
    "chunked": {"data": SECRET, "chunks": (2,), "maxshape": (None,)},
    "deflated": {"data": SECRET, "compression": "gzip", "compression_opts": 0},
    "strings": {"data": ["old secret value"] * 8},
}


@pytest.mark.parametrize("libver", ["earliest", "v114"])
@pytest.mark.parametrize("new", [np.arange(8), X[0], np.array(["a"] * 8)], ids=["alike", "X", "a"])
@pytest.mark.parametrize("old", OLD)
def test_replacing_leaves_no_old_values(files, old, new, libver):
    with h5py.File(files / "a.h5", "w", libver=(libver, "v114")) as file:
        file.create_dataset("g/x", **OLD[old]).attrs.update(unit="m", gain=0.5, count=3)
        file.create_dataset("kept", data=X, compression="lzf").attrs["flags"] = np.eye(2) > 0
        file["link"], file.attrs["by"] = h5py.SoftLink("/kept"), "lab"
    assert b"old secret" in (files / "a.h5").read_bytes()
    files.save("a.h5#g/x", new)
    assert b"old secret" not in (files / "a.h5").read_bytes()
    with h5py.File(files / "a.h5") as file:
        x = file["g/x"]
        assert_array_equal(x.asstr()[()] if new.dtype.kind == "U" else x, new)
        assert (x.attrs["unit"], x.attrs["gain"], file.attrs["by"]) == ("m", 0.5, "lab")
        assert_array_equal(file["link"], X)
        assert file["kept"].compression == "lzf"
        assert_array_equal(file["kept"].attrs["flags"], np.eye(2) > 0, strict=True)
        if old == "chunked" and new.dtype == np.int64:
            assert (x.chunks, x.maxshape) == ((2,), (None,))


@pytest.mark.parametrize("feature", ["scale", "alias", "user block"])
def test_replacing_in_a_file_that_cannot_be_repacked(files, feature):
    with h5py.File(files / "a.h5", "w", userblock_size=512 * (feature == "user block")) as file:
        file["x"], file["y"], file["axis"], file["words"] = SECRET, X[0, :, 0], X[1, :, 0], ["a"]
        if feature == "scale":
            file["axis"].make_scale()
            file["y"].dims[0].attach_scale(file["axis"])
        elif feature == "alias":
            file["again"] = file["y"]
    files.save("a.h5#x", [1.5])
    assert b"old secret" not in (files / "a.h5").read_bytes()
    with h5py.File(files / "a.h5") as file:
        assert file["x"][()] == [1.5]
        assert_array_equal(file["y"], X[0, :, 0])
        assert feature != "scale" or file["y"].dims[0][0] == file["axis"]
    assert "another name" in files.refusal("saved.npy", target="a.h5#words")


@pytest.mark.parametrize("value", [True, np.eye(2)], ids=["boolean", "matrix"])
def test_replacing_loses_no_attribute_and_no_other_name(files, value):
    with h5py.File(files / "a.h5", "w") as file:
        file["x"], file["y"] = SECRET, SECRET
        file["x"].attrs["checked"], file["again"] = value, file["y"]
    files.save("a.h5#x", np.arange(8))
    files.save("a.h5#y", [1.5])
    assert '"checked" cannot be kept' in files.refusal("saved.npy", target="a.h5#x")
    with h5py.File(files / "a.h5") as file:
        assert_array_equal(file["x"].attrs["checked"], value, strict=True)
        assert_array_equal(file["x"], np.arange(8))
        assert_array_equal(file["again"], SECRET)


def test_values_in_other_files_are_refused(files):
    with h5py.File(files / "other.h5", "w") as file:
        file["x"] = X
    with h5py.File(files / "a.h5", "w") as file:
        file["link"] = h5py.ExternalLink(files / "other.h5", "x")
        file.create_dataset("raw", data=X, external=str(files / "raw.bin"))
        layout = h5py.VirtualLayout(X.shape, X.dtype)
        layout[:] = h5py.VirtualSource(files / "other.h5", "x", X.shape)
        file.create_virtual_dataset("virtual", layout)
    for name in ["link", "raw", "virtual"]:
        files.refusal(f"a.h5#{name}")


def test_odd_files_are_refused(files):
    with h5py.File(files / "a.h5", "w") as file:
        file.create_dataset("vast", (2**40,), "f8", chunks=(8,))
        file["records"] = np.zeros(2, [("a", "f4")])
        file["null"] = h5py.Empty("f4")
        file["x"] = X
        file["loop"] = file["/"]
    assert "limit" in files.refusal("a.h5#vast")
    assert "loop" in files.refusal("a.h5")
    files.refusal("a.h5#records")
    assert "is empty" in files.refusal("a.h5#null")
    files.assert_loads("a.h5#x", X)
