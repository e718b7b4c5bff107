"""Imports real models, and runs each as three processes with TLS.

Build with `cargo build --release`, and fill FOLDER with bench/export_models.py first.
`forest` needs no export.

    python bench/models.py accuracy FOLDER [NAME...]   20 real inputs, against onnxruntime
    python bench/models.py cost FOLDER [NAME...]       one query: time, bytes and memory
"""

import argparse
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import parties
from graphs import Arrays
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

NAMES = ["forest", "resnet18", "resnet50", "vit", "minilm", "distilbert", "bert", "distilgpt2"]
NAMES += ["unet", "lstm", "whisper", "minilm_int8"]
TOKENS = 128
FOREST_ROWS = 2000


def export_forest(folder: Path) -> None:
    """100 trees of depth 6, on 30 synthetic features."""
    x, y = make_classification(5000, 30, n_informative=20, random_state=0)
    rows = x[:FOREST_ROWS].astype(np.float32)
    forest = RandomForestClassifier(100, max_depth=6, random_state=0).fit(x, y)
    model = to_onnx(forest, rows[:1], options={"zipmap": False}).SerializeToString()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model)
    np.savez(folder / "inputs.npz", X=rows)
    np.save(folder / "expected.npy", onnxruntime.InferenceSession(model).run(None, {"X": rows})[1])


def prepare(model: Path, folder: Path, options: list[str]) -> tuple[str, float]:
    """Imports the model and makes keys. Gives what the import printed, and its seconds."""
    begin = time.perf_counter()
    command = [str(parties.MOOSE), "import", str(model), "-o", str(folder), *options]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    seconds = time.perf_counter() - begin
    roles = parties.roles_in(folder)
    ports = zip(roles, parties.free_ports(len(roles)), strict=True)
    addresses = [f"{role}=127.0.0.1:{port}" for role, port in ports]
    subprocess.run([parties.MOOSE, "init", *addresses], cwd=folder, check=True, capture_output=True)
    return printed, seconds


def give(folder: Path, inputs: Arrays) -> None:
    for name, value in inputs.items():
        np.save(folder / f"alice/{name}.npy", value)


def cosines(x: Any, y: Any) -> Any:
    return (x * y).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(y, axis=-1)


def accuracy_of_sentences(source: Path, folder: Path, result: str) -> str:
    """Each sentence alone and unpadded, since dynamic quantisation follows from the whole batch."""
    inputs, figures = dict(np.load(source / "inputs.npz")), []
    session = onnxruntime.InferenceSession(source / "model.onnx")
    for row, length in enumerate(inputs["attention_mask"].sum(1)):
        sentence = {name: value[row : row + 1, :length] for name, value in inputs.items()}
        give(folder, sentence)
        parties.run(folder)
        found, expected = np.load(result)[0], session.run(None, sentence)[0][0]
        pooled, whole = (
            cosines(found.mean(0), expected.mean(0)),
            cosines(found.ravel(), expected.ravel()),
        )
        figures.append([pooled, whole, cosines(found, expected).min()])
    kinds = ["an embedding", "all a sentence's states", "its worst token"]
    columns = zip(kinds, np.transpose(figures), strict=True)
    listed = (f"of {kind} {each.min():.4f} and {each.mean():.4f}" for kind, each in columns)
    return f"{len(figures)} inputs, least and mean cosine {', '.join(listed)}"


def accuracy(source: Path, folder: Path, printed: str) -> str:
    inputs, expected = dict(np.load(source / "inputs.npz")), np.load(source / "expected.npy")
    result = re.findall(r"result +(\S+)", printed)[-1]
    is_large = "pixel_values" in inputs or "input_features" in inputs
    if source.name.endswith("int8"):
        return accuracy_of_sentences(source, folder, result)
    step, parts = 1 if is_large else len(expected), []
    for start in range(0, len(expected), step):
        give(folder, {name: value[start : start + step] for name, value in inputs.items()})
        parties.run(folder)
        parts.append(np.load(result))
    found = np.concatenate(parts).astype(np.float64)
    errors = np.abs(found - expected)
    relative = (errors / np.maximum(1, np.abs(expected))).max()
    error = f"{len(found)} inputs, largest error {errors.max():.1e}, {relative:.1e} of max(1, |v|)"
    if found.ndim != 3:
        same = found.argmax(1) == expected.argmax(1)
        return f"{error}, same top class for {same.sum()} of {same.size}"
    return f"{error}, least cosine of a token {cosines(found, expected).min():.7f}"


def cost(source: Path, folder: Path, printed: str) -> str:
    inputs = dict(np.load(source / "inputs.npz"))
    if "attention_mask" in inputs:
        real = inputs["attention_mask"] == 1
        inputs = {name: value[real][None, :TOKENS] for name, value in inputs.items()}
    elif source.name != "forest":
        inputs = {name: value[:1] for name, value in inputs.items()}
    give(folder, inputs)
    whole, query = parties.run(folder, watch_memory=True), parties.shares_to_shares(folder, 1)
    weights = int(re.findall(r"the (\d+) weights", printed)[0])
    return (
        f"{next(iter(inputs.values())).shape} in {query.seconds:.2f} s, "
        f"{query.bytes_sent / 1e6:.0f} MB, {query.rounds} rounds; "
        f"{whole.seconds:.1f} s from files to files; "
        f"peak {whole.peak_mb:.0f} MB for {weights / 1e6:.1f} million weights"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["accuracy", "cost"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--fixed", help="the type to import at, as 12,16")
    parser.add_argument("--checked", action="store_true", help="on a checked placement of four")
    arguments = parser.parse_args()
    measure = accuracy if arguments.measure == "accuracy" else cost
    options = ["--fixed", arguments.fixed] if arguments.fixed else []
    options += ["--parties", ",".join(parties.CHECKED_ROLES)] if arguments.checked else []
    for name in arguments.names:
        source = arguments.folder / name
        if name == "forest":
            export_forest(source)
        with tempfile.TemporaryDirectory() as scratch:
            printed, seconds = prepare(source / "model.onnx", Path(scratch), options)
            fixed = re.findall(r"fixed\(.*?\)", printed)[0]
            figures = measure(source, Path(scratch), printed)
            print(f"{name}, imported in {seconds:.1f} s at {fixed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
