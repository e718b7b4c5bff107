"""Generation with GPT-2 and SmolLM2, on three servers with TLS. Linux only.

    cargo build --release -p moose-cli && python bench/generation.py FOLDER

It exports each model into FOLDER unless it is there, for which it needs `optimum-cli`.

speed     200 tokens after a prompt of 32, for one sequence and for 16, with each server's memory
accuracy  30 tokens after each of 20 prompts of 30, against onnxruntime
"""

import argparse
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from serve_hosts import MOOSE, SERVERS, Site, wait_until
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/generation"))
from decoders import Reference  # type: ignore[import-not-found]  # noqa: E402

MODELS = {"gpt2": "openai-community/gpt2", "smol": "HuggingFaceTB/SmolLM2-135M-Instruct"}
#: A token may differ from onnxruntime's where their logits are this near.
MARGIN = 0.05


def prompts(export: Path, count: int, length: int) -> np.ndarray:
    """Runs of tokens from this project's manual and from its licence."""
    text = " ".join((ROOT / name).read_text() for name in ["docs/concepts.md", "LICENSE"])
    tokenizer = Tokenizer.from_file(str(export / "tokenizer.json")).compile()
    ids = tokenizer.encode(" ".join(text.split())).ids
    starts = np.linspace(0, len(ids) - length, count).astype(int)
    return np.array([ids[start : start + length] for start in starts], np.int64)


class Served:
    def __init__(self, stack: ExitStack, export: Path, tokens: int, options: list[str]) -> None:
        self.site, self.runs = Site(stack), 0
        importing = ["import", export / "model.onnx", "-o", ".", "--parties", ",".join(SERVERS)]
        printed = self.site.moose("bob", *importing, "--generate", tokens, *options)
        self.weights = int(re.findall(r"the (\d+) weights", printed)[0])
        print(printed[printed.index("Cost") :], end="")
        self.site.make_keys(clients=1)
        for role in SERVERS:
            self.site.serve(role)

    def generate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens, and the seconds from the client's start until it had each step's."""
        site, start = self.site, time.monotonic()
        np.save(site.folder / "alice/input_ids.npy", ids)
        command = [MOOSE, "run", "graph.json", "--role", "alice", "--key", site.keys[0], "--stream"]
        client = site.start("alice", *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        times = np.array([time.monotonic() - start for _ in client.stdout or []])
        errors = client.communicate()[1]
        assert client.returncode == 0, errors
        self.runs += 1
        wait_until(lambda: all(len(site.log(role, "run")) == self.runs for role in SERVERS))
        return np.load(site.folder / "alice/tokens.npy"), times

    def megabytes(self) -> float:
        return sum(self.site.log(role, "run")[-1]["bytes_sent"] for role in SERVERS) / 1e6

    def bytes_a_weight(self, field: str) -> str:
        """A field of each server's memory, for its whole process."""
        files = [Path(f"/proc/{server.pid}/status") for server in self.site.servers.values()]
        sizes = [int(re.findall(rf"{field}:\s*(\d+)", file.read_text())[0]) for file in files]
        return ", ".join(f"{1024 * size / self.weights:.1f}" for size in sizes)


def speed(stack: ExitStack, export: Path, given: argparse.Namespace) -> None:
    served, rates = Served(stack, export, given.tokens, given.options.split()), []
    times = served.generate(prompts(export, 1, 32))[1]
    print(f"  sharing the weights too, the first token takes {times[0]:.1f} s")
    for batch in 1, given.batch:
        before = served.site.processor_seconds()
        times = served.generate(prompts(export, batch, 32))[1]
        processor, steps = served.site.processor_seconds() - before, np.diff(times)
        rates.append(batch / steps.mean())
        print(
            f"  batch {batch}: {rates[-1]:.1f} tokens a second, the first after {times[0]:.2f} s\n"
            f"    a step takes {steps.mean():.3f} s, and at most {steps.max():.3f}\n"
            f"    with the prompt, {served.megabytes() / batch / given.tokens:.1f} MB a token"
            f" and {processor / given.tokens:.3f} s of CPU a step\n"
            f"    bytes a weight at each server's peak so far: {served.bytes_a_weight('VmHWM')}"
        )
    print(f"  the batch gives {rates[1] / rates[0]:.1f} times the tokens a second")
    time.sleep(10)
    print(f"  bytes a weight at each server, at rest: {served.bytes_a_weight('VmRSS')}")


def accuracy(stack: ExitStack, export: Path, _: argparse.Namespace) -> None:
    served, ids = Served(stack, export, 30, []), prompts(export, 20, 30)
    replies = np.vstack([served.generate(rows)[0] for rows in np.split(ids, 2)])
    reference = Reference(str(export / "model.onnx"))
    shortfalls = np.array([reference.shortfalls(*pair) for pair in zip(ids, replies, strict=True)])
    print(
        f"  {(shortfalls == 0).sum()} of {shortfalls.size} tokens are onnxruntime's,"
        f" and no logit is more than {shortfalls.max():.4f} below its best"
    )
    assert shortfalls.max() < MARGIN


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    trials = {"speed": speed, "accuracy": accuracy}
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=[*MODELS])
    parser.add_argument("--trials", nargs="+", choices=trials, default=[*trials])
    parser.add_argument("--tokens", type=int, default=200, help="for speed")
    parser.add_argument("--batch", type=int, default=16, help="for speed")
    parser.add_argument("--options", default="", help="for speed, more options of the import")
    arguments = parser.parse_args()
    for name in arguments.models:
        folder = arguments.folder.resolve() / name
        if not (folder / "model.onnx").exists():
            subprocess.run(
                ["optimum-cli", "export", "onnx", "-m", MODELS[name], folder], check=True
            )
        for trial in arguments.trials:
            print(f"{name}, {trial}")
            with ExitStack() as opened:
                trials[trial](opened, folder, arguments)
