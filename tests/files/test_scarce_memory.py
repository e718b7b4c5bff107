"""Under `ulimit -v`, a file that does not fit is refused, and never aborts the process."""

import gzip
import io
import mmap
import os
import struct
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")

LIMIT_KIB = 600 << 10


def write_sparse_npy(path, descr="<f8", count=2**30):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": (count,)})
    with open(path, "wb") as file:
        file.write(header.getvalue())
        file.truncate(file.tell() + count * np.dtype(descr).itemsize)


def write_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", **options)
        file["ballast"] = np.zeros(2**18)


def write_parquet_that_claims(path, field):
    """Puts 2^31 - 1 in one field of the first page's header, and keeps the file's length."""
    table = pa.table({"a": [1.5, 2.5]})
    pq.write_table(table, path, write_statistics=False)
    data = path.read_bytes()
    at = {"length": 7, "values": data.index(b"\x4c\x15") + 2}[field]
    end = 4 + pq.read_metadata(path).row_group(0).column(0).total_compressed_size
    path.write_bytes(data[:at] + b"\xfe\xff\xff\xff\x0f" + data[at + 1 : end - 4] + data[end:])


def write_parquet_of_one_string(path):
    column = pa.DictionaryArray.from_arrays(np.zeros(2**14, np.int8), ["x" * 2**16])
    ballast = np.random.default_rng(0).random((8, 2**14))
    pq.write_table(pa.table({"a": column, **{str(i): x for i, x in enumerate(ballast)}}), path)


def write_gzip(path, start, repeated, times):
    path.write_bytes(gzip.compress(start) + gzip.compress(repeated * 2**20) * times)


def write_safetensors(path):
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", 90_000_000) + b"{")
        file.truncate(90_000_008)


WRITE = {
    "numbers.npy": write_sparse_npy,
    "strings.npy": lambda path: write_sparse_npy(path, "S1", 2**26),
    "unwritten.h5#x": lambda path: write_hdf5(path, shape=2**28, dtype="f8", chunks=2**10),
    "chunk.h5#x": lambda path: write_hdf5(path, shape=1, dtype="f8", chunks=2**27, maxshape=[None]),
    "strings.h5#x": lambda path: write_hdf5(path, shape=2**26, dtype="S1", chunks=2**10),
    "page.parquet": lambda path: write_parquet_that_claims(path, "length"),
    "dictionary.parquet": lambda path: write_parquet_that_claims(path, "values"),
    "strings.parquet#a": write_parquet_of_one_string,
    "header.safetensors": write_safetensors,
    "long.txt.gz": lambda path: write_gzip(path, b"", b"a", 1000),
    "cells.csv.gz": lambda path: write_gzip(path, b"", b",", 50),
    "lists.msgpack.gz": lambda path: write_gzip(path, b"\xdd\xff\xff\xff\xff", b"\x81\x01\x01", 9),
}


@pytest.mark.parametrize("key", WRITE)
def test_what_does_not_fit_is_refused(files, key):
    name = key.split("#")[0]
    WRITE[key](files / name)
    limited = ["sh", "-c", f'ulimit -v {LIMIT_KIB} && exec "$@"', "sh", files.moose.path]
    command = [*limited, "convert", key, "out.npy"]
    done = subprocess.run(command, cwd=files.folder, capture_output=True, text=True)
    (files / name).unlink()
    assert done.returncode == 1, done.stderr
    assert ("more values" if "dictionary" in key else "not enough memory") in done.stderr


def test_more_than_the_machine_has_is_refused(files):
    write_sparse_npy(files / "x.npy", count=2 * os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 8)
    done = files.convert("x.npy", "out.npy", check=False)
    (files / "x.npy").unlink()
    assert done.returncode == 1 and "not enough memory" in done.stderr
