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

    def inspect(self, name):
        return json.loads(self.moose("inspect", name, "--json", cwd=self.folder).stdout)

    def types(self, name):
        tensors = self.inspect(name)["tensors"]
        return {t["name"]: (t.get("dtype"), t.get("shape")) for t in tensors}


@pytest.fixture
def files(moose, tmp_path):
    return Files(moose, tmp_path)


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
