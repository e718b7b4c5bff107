import json

import ml_dtypes
import numpy as np
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

X = np.arange(6.0).reshape(2, 3)


def test_every_dtype_both_ways(files, matrix):
    save_file({"x": matrix, "other": X}, files / "in.safetensors")
    files.assert_loads("in.safetensors#x", matrix)
    files.save("out.safetensors#x", np.asfortranarray(matrix))
    assert_array_equal(load_file(files / "out.safetensors")["x"], matrix, strict=True)


def test_bfloat16_stays_or_widens_exactly(files):
    weights = (X / 7).astype(ml_dtypes.bfloat16)
    save_file({"w": weights}, files / "in.safetensors")
    files.assert_loads("in.safetensors", weights.astype(np.float32))
    files.convert("in.safetensors", "out.safetensors")
    assert (files / "out.safetensors").read_bytes().endswith(weights.tobytes())
    assert files.types("out.safetensors") == {"w": ("bfloat16", [2, 3])}


def test_empty_files_and_tensors(files):
    save_file({}, files / "none.safetensors")
    assert files.types("none.safetensors") == {}
    save_file({"e": np.zeros((0, 3)), "s": np.array(1.5)}, files / "a.safetensors")
    files.assert_loads("a.safetensors#e", np.zeros((0, 3)))
    files.convert("a.safetensors", "b.safetensors")
    shapes = {name: array.shape for name, array in load_file(files / "b.safetensors").items()}
    assert shapes == {"e": (0, 3), "s": ()}


def test_saves_keep_other_tensors_and_metadata(files):
    kept = {"byte": np.ones(3, np.uint8), "complex": np.array([1j], np.complex64)}
    save_file({**kept, "x": X}, files / "a.safetensors", metadata={"format": "pt"})
    files.save("a.safetensors#x", X + 1)
    with safe_open(files / "a.safetensors", "np") as saved:
        assert saved.metadata() == {"format": "pt"}
        for name, array in {**kept, "x": X + 1}.items():
            assert_array_equal(saved.get_tensor(name), array, strict=True)


def test_metadata_is_listed_and_converted(files):
    save_file({"x": X}, files / "a.safetensors", metadata={"note": "\x1b[2Jhi"})
    assert files.inspect("a.safetensors")["metadata"] == {"note": "\x1b[2Jhi"}
    shown = files.moose("inspect", "a.safetensors", cwd=files.folder).stdout
    assert "float64" in shown and "[2, 3]" in shown and "note" in shown and "\x1b" not in shown
    files.convert("a.safetensors", "b.safetensors")
    with safe_open(files / "b.safetensors", "np") as saved:
        assert saved.metadata() == {"note": "\x1b[2Jhi"}


def test_sharded_model(files):
    (files / "m").mkdir()
    save_file({"a": X}, files / "m/1.safetensors")
    save_file({"b": X.T.copy()}, files / "m/2.safetensors")
    save_file({"c": X}, files / "outside.safetensors")
    shards = {"a": "1.safetensors", "b": "2.safetensors", "c": "../outside.safetensors"}
    index = "m/model.safetensors.index.json"
    (files / index).write_text(json.dumps({"metadata": {"total_size": 96}, "weight_map": shards}))
    files.assert_loads(f"{index}#b", X.T)
    assert files.types(index) == {
        "a": ("float64", [2, 3]),
        "b": ("float64", [3, 2]),
        "c": (None, None),
    }
    assert "cannot leave" in files.refusal(f"{index}#c")


def test_a_file_that_cannot_be_read_is_not_replaced(files):
    save_file({"x": X}, files / "a.safetensors")
    (files / "a.safetensors").write_bytes((files / "a.safetensors").read_bytes()[:-1])
    np.save(files / "y.npy", X)
    assert "cut short" in files.refusal("a.safetensors#x")
    assert "left as it is" in files.refusal("y.npy", target="a.safetensors#y")
