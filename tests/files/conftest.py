import json

import numpy as np
import pytest


class Files:
    """Moves arrays in and out of a scratch folder with `moose convert`."""

    def __init__(self, moose, folder):
        self.moose = moose
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def convert(self, source, target, columns=None, check=True):
        options = ["--columns", ",".join(columns)] if columns else []
        return self.moose("convert", source, target, *options, cwd=self.folder, check=check)

    def load(self, key, columns=None):
        self.convert(key, "loaded.npy", columns)
        return np.load(self / "loaded.npy")

    def save(self, key, array):
        np.save(self / "saved.npy", array)
        self.convert("saved.npy", key)

    def assert_loads(self, key, expected, columns=None):
        expected = np.asarray(expected)
        expected = expected.astype(expected.dtype.newbyteorder("="))
        np.testing.assert_array_equal(self.load(key, columns), expected, strict=True)

    def refusal(self, key, columns=None, target="refused.npy"):
        """The message of a conversion that must fail cleanly and change nothing."""
        before = {path: path.read_bytes() for path in self.folder.iterdir() if path.is_file()}
        result = self.convert(key, target, columns, check=False)
        assert result.returncode == 1, result.stderr
        assert "panicked" not in result.stderr
        assert any(name.split("#")[0] in result.stderr for name in (key, target))
        assert before == {p: p.read_bytes() for p in self.folder.iterdir() if p.is_file()}
        return result.stderr

    def run(self, ops, check=True):
        """Runs a graph whose ops are all on the owner of the folder."""
        graph = {"moose": 1, "placements": {"me": {"kind": "host"}}}
        graph["ops"] = [{"on": "me", **op} for op in ops]
        path = self.folder.parent / "graph.json"
        path.write_text(json.dumps(graph))
        return self.moose("run", path.name, cwd=path.parent, check=check)

    def graph_load(self, key, **attributes):
        """What a graph's `load` gives: an array, or the message of its refusal."""
        load = {"name": "x", "op": "load", "key": key, **attributes}
        done = self.run([load, {"op": "save", "inputs": ["x"], "key": "loaded.npy"}], check=False)
        assert done.returncode in (0, 1), done.stderr
        return done.stderr if done.returncode else np.load(self / "loaded.npy")

    def inspect(self, name):
        return json.loads(self.moose("inspect", name, "--json", cwd=self.folder).stdout)

    def types(self, name):
        tensors = self.inspect(name)["tensors"]
        return {t["name"]: (t.get("dtype"), t.get("shape")) for t in tensors}


@pytest.fixture
def files(moose, tmp_path):
    (tmp_path / "me").mkdir()
    return Files(moose, tmp_path / "me")


INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.fixture(params=["bool", *INTEGERS, "float16", "float32", "float64"])
def matrix(request):
    """A 4 x 3 array of each dtype, with that dtype's extremes in it."""
    dtype, random = np.dtype(request.param), np.random.default_rng(0)
    if dtype.kind == "b":
        return random.random((4, 3)) < 0.5
    if dtype.kind == "f":
        limits, values = np.finfo(dtype), random.standard_normal((4, 3)).astype(dtype)
        values[1, 1] = limits.smallest_subnormal
    else:
        limits, values = np.iinfo(dtype), random.integers(0, 100, (4, 3), dtype)
    values[2, :2] = limits.min, limits.max
    return values
