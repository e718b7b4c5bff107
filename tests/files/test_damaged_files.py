"""Damage to files from the real tools, and to the process that saves."""

import os
import random
import resource
import signal
import subprocess

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

X = np.arange(60.0).reshape(20, 3)
ROUNDS = int(os.environ.get("MOOSE_FUZZ_ROUNDS", "150"))


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("g/x", data=X, chunks=(8, 2), compression="gzip", shuffle=True)
        file.create_dataset("y", data=X, compression="lzf")
        file["z"], file["words"], file.attrs["note"] = X, ["a", "bc"], "text"


def write_parquet(path):
    table = pa.table({"a": X[:, 0], "b": X[:, 1].astype(int), "c": ["x", "y"] * 10})
    pq.write_table(table, path, row_group_size=12, compression="zstd")


WRITE = {
    "x.h5": (write_hdf5, "out.npz"),
    "x.parquet": (write_parquet, "out.csv"),
    "x.npz": (lambda path: np.savez_compressed(path, x=X, y=X.T), "out.npz"),
}


@pytest.mark.parametrize("name", WRITE)
def test_mutants_convert_or_fail_by_name(files, name):
    write, target = WRITE[name]
    write(files / name)
    files.convert(name, target)
    original, rng, refused = (files / name).read_bytes(), random.Random(0), 0
    in_use = [at for at, byte in enumerate(original) if byte]
    for round_ in range(ROUNDS):
        mutant = bytearray(original)
        at = rng.choice(in_use) + rng.randrange(4)
        mutant[at : at + 1] = [rng.choice([0, 0x7F, 0xFF, rng.randrange(256)])]
        (files / name).write_bytes(mutant)
        (files / target).unlink(missing_ok=True)
        result = files.convert(name, target, check=False)
        assert result.returncode in (0, 1) and "panicked" not in result.stderr, (round_, at)
        assert result.returncode == 0 or name in result.stderr or target in result.stderr
        refused += result.returncode
    assert refused > ROUNDS // 10


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(
    "name", ["a.npy", "a.npy.gz", "a.npz", "a.safetensors", "a.h5", "a.json", "a.csv", "a.parquet"]
)
def test_a_save_that_cannot_finish_leaves_the_old_file(files, name, killed):
    """Past a limit on file size, a write kills the process or, with the signal blocked, fails."""
    files.save(name, X)
    np.save(files / "large.npy", np.random.default_rng(0).random((50_000, 3)))
    old, listing = (files / name).read_bytes(), sorted(files.folder.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [] if killed else [signal.SIGXFSZ])
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        result = files.convert("large.npy", name, check=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    assert result.returncode == (-signal.SIGXFSZ if killed else 1)
    assert (files / name).read_bytes() == old
    assert killed or (name in result.stderr and sorted(files.folder.iterdir()) == listing)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_conversion_leaves_nothing(files, stop):
    np.save(files / "x.npy", np.random.default_rng(0).random((2_000_000, 3)))
    command = [files.moose.path, "convert", "x.npy", "new/x.csv.gz"]
    with subprocess.Popen(command, cwd=files.folder, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(files.folder.glob("new/.moose-*")):
            pass
        process.send_signal(stop)
        assert "interrupted" in process.communicate()[1]
    assert process.returncode == 1
    assert list(files.folder.iterdir()) == [files / "x.npy"]
