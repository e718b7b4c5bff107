"""Times Moose's loads against each format's own Python tool, on small and large files.

    python bench/files.py [--large-mb 1000] [FORMAT ...]

Files are in the page cache. Each figure is the median of loads in one process, so start-up and
imports are left out. Peak memory is the largest resident size of Moose's whole process (Linux).
"""

import argparse
import io
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import safetensors.numpy
import webdataset

ROOT = Path(__file__).resolve().parent.parent
COLUMNS = 16
Array = np.ndarray[Any, Any]


def values(size: int, width: int = COLUMNS) -> Array:
    """About `size` bytes of float64."""
    return np.random.default_rng(0).standard_normal((max(size // (8 * width), 1), width))


def table(array: Array) -> Any:
    return pa.table({f"c{i}": column for i, column in enumerate(array.T)})


def write_csv(path: Path, size: int) -> None:
    # A float64 in full takes about 20 characters.
    pyarrow.csv.write_csv(table(values(size * 8 // 20)), path)


def write_short_csv(path: Path, size: int) -> None:
    # With two decimals, like prices, a cell takes about 6 characters.
    pyarrow.csv.write_csv(table((values(size * 8 // 6) * 100).round(2)), path)


def write_hdf5(path: Path, size: int, **options: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values(size), **options)


def read_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        return file["x"][()]


def write_shard(path: Path, size: int) -> None:
    """Samples of 16 KiB, or one that is smaller, each with a label."""
    with webdataset.TarWriter(str(path)) as writer:
        for i, sample in enumerate(values(size, min(size // 8, 2048))):
            data = io.BytesIO()
            np.save(data, sample)
            writer.write({"__key__": f"{i:08}", "npy": data.getvalue(), "cls": i % 10})


def read_shard(path: Path) -> Any:
    samples = webdataset.WebDataset(str(path), shardshuffle=False).decode(only=["npy"])
    return np.stack([sample["npy"] for sample in samples])


@dataclass
class Format:
    key: str
    tool: str
    write: Callable[[Path, int], object]
    read: Callable[[Path], Any]


FORMATS = {
    "npy": Format("x.npy", "numpy", lambda path, size: np.save(path, values(size)), np.load),
    "npz": Format(
        "x.npz#x",
        "numpy",
        lambda path, size: np.savez(path, x=values(size)),
        lambda path: np.load(path)["x"],
    ),
    "safetensors": Format(
        "x.safetensors#x",
        "safetensors",
        lambda path, size: safetensors.numpy.save_file({"x": values(size)}, path),
        lambda path: safetensors.numpy.load_file(path)["x"],
    ),
    "hdf5": Format("x.h5#x", "h5py", write_hdf5, read_hdf5),
    "hdf5-chunked": Format(
        "x.h5#x", "h5py", lambda path, size: write_hdf5(path, size, chunks=True), read_hdf5
    ),
    "parquet": Format(
        "x.parquet",
        "pandas",
        lambda path, size: pyarrow.parquet.write_table(table(values(size)), path),
        lambda path: pd.read_parquet(path).to_numpy(),
    ),
    "csv": Format("x.csv", "pandas", write_csv, pd.read_csv),
    "csv-short": Format("x.csv", "pandas", write_short_csv, pd.read_csv),
    "shard": Format("x.tar#npy", "webdataset", write_shard, read_shard),
}


def time_tool(read: Callable[[Path], Any], path: Path, repeats: int) -> tuple[float, int]:
    """Median seconds, and the bytes of float64 that were read."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        loaded = read(path)
        seconds.append(time.perf_counter() - start)
        size = loaded.size * 8
        del loaded
    return statistics.median(seconds), size


def time_moose(folder: Path, key: str, repeats: int) -> tuple[float, int, int]:
    """Median seconds, the tensor's bytes, and the process's peak bytes."""
    program = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release/examples"
    command = [str(program / "time_load"), str(folder), key, str(repeats)]
    seconds, size, peak = subprocess.check_output(command, text=True).split()
    return float(seconds), int(size), int(peak)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 0.01 else f"{seconds:.2f} s"


def compare(name: str, size: int, repeats: int) -> None:
    form = FORMATS[name]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / form.key.split("#")[0]
        form.write(path, size)
        with path.open() as file:
            os.fsync(file.fileno())
        theirs, their_size = time_tool(form.read, path, repeats)
        ours, our_size, peak = time_moose(Path(folder), form.key, repeats)
    if our_size != their_size:
        raise SystemExit(f"{name}: Moose read {our_size} bytes, and {form.tool} {their_size}")
    large = size >= 10**6
    cells = [
        name,
        f"{size // 10**6} MB" if large else f"{size // 1000} KB",
        duration(ours),
        f"{form.tool} {duration(theirs)}",
        f"{theirs / ours:.1f}x",
        f"{peak / our_size:.2f}" if large else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    parser.add_argument("--large-mb", type=int, default=1000)
    options = parser.parse_args()
    build = ["cargo", "build", "-q", "--release", "-p", "moose-storage", "--example", "time_load"]
    subprocess.run(build, cwd=ROOT, check=True)
    print("| Format | Size | Moose | Its own tool | Speed-up | Peak memory / tensor |")
    print("|---|---|---|---|---|---|")
    for name in options.formats or FORMATS:
        compare(name, 1000, repeats=1001)
        compare(name, options.large_mb * 10**6, repeats=3)


if __name__ == "__main__":
    main()
