"""Loading takes little more memory than the tensor, and nothing for a container's other tensors."""

import gzip
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import webdataset
from safetensors.numpy import save_file

X = np.broadcast_to(np.arange(4096.0), (6000, 4096))

# A process starts with its parent's peak, so a small one stands between pytest and Moose.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux")


def peak(files, key):
    command = [sys.executable, "-c", MEASURE, files.moose.path, "convert", key, "out.npy"]
    size = int(subprocess.check_output(command, cwd=files.folder))
    (files / "out.npy").unlink()
    return size


def write_gzip(path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        np.save(file, X)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=X, chunks=(50, 512))
        file["small"] = X[0]


def write_parquet(path):
    flat = X.reshape(-1, 8)
    pq.write_table(pa.table({f"c{i}": column for i, column in enumerate(flat.T)}), path)


def write_shards(path):
    with webdataset.ShardWriter(str(path.parent / "%d.tar"), maxcount=300, verbose=0) as writer:
        for i, sample in enumerate(np.split(X, 600)):
            writer.write({"__key__": str(i), "npy": sample})


WRITE = {
    "a.npy": lambda path: np.save(path, X),
    "a.npy.gz": write_gzip,
    "a.npz#x": lambda path: np.savez(path, x=X, small=X[0]),
    "a.safetensors#x": lambda path: save_file({"x": X.copy(), "small": X[0].copy()}, path),
    "a.h5#x": write_hdf5,
    "a.parquet": write_parquet,
    "{0..1}.tar#npy": write_shards,
}


@pytest.mark.parametrize("key", WRITE)
def test_peak_memory(files, key):
    np.save(files / "tiny.npy", X[0])
    idle = peak(files, "tiny.npy")
    WRITE[key](files / key.split("#")[0])
    assert 0.9 < (peak(files, key) - idle) / X.nbytes < 1.2
    if key.endswith("#x"):
        assert peak(files, key.replace("#x", "#small")) - idle < X.nbytes / 10
    for path in files.folder.iterdir():
        path.unlink()
