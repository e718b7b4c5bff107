"""`moose import --generate`, from files to files, against onnxruntime."""

import json
import re

import numpy as np
import onnx
import pytest
from decoders import POSITIONS, VOCABULARY, Reference, gpt2, llama, prompts
from scipy import special, stats

CLIENT = "--parties", "bob,carol,dave"


class Generator:
    def __init__(self, moose, folder):
        self.moose, self.folder, self.out = moose, folder, folder / "out"

    def load(self, model, *options, check=True):
        onnx.save(model, self.folder / "model.onnx")
        arguments = "import", "model.onnx", "-o", "out", "--generate", *options
        return self.moose(*arguments, cwd=self.folder, check=check)

    def run(self, ids, *options, check=True):
        np.save(self.out / "alice/input_ids.npy", ids)
        (self.out / "alice/tokens.npy").unlink(missing_ok=True)
        return self.moose("run", self.out, *options, check=check)

    def __call__(self, ids, *options):
        self.run(ids, *options)
        return np.load(self.out / "alice/tokens.npy")

    def bytes_sent(self, ids):
        self(ids, "--report", self.folder / "report.json")
        reports = json.loads((self.folder / "report.json").read_text())
        return {role: (it["bytes_sent"], it["rounds"]) for role, it in reports.items()}


@pytest.fixture
def generator(moose, tmp_path):
    return Generator(moose, tmp_path)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (gpt2(), CLIENT),
        (llama(), ()),
        (llama(groups=4, layers=1), ("--public-weights",)),
        (llama(groups=1, layers=1), ("--wide", *CLIENT)),
        (llama(layers=1), ("--parties", "bob,carol,dave,erin")),
    ],
    ids=["gpt2", "llama", "public", "wide", "checked"],
)
def test_greedy_tokens_are_onnxruntimes(generator, model, options):
    generator.load(model, 35, *options)
    ids = prompts(3, 7)
    tokens = generator(ids)
    assert (tokens.shape, tokens.dtype) == ((3, 35), np.int64)
    assert len(np.unique(tokens)) > 10
    Reference(model).check(ids, tokens)


@pytest.mark.parametrize("model", [gpt2(1), llama(1)], ids=["gpt2", "llama"])
def test_padding_may_be_anywhere_and_changes_no_traffic(generator, model):
    generator.load(model, 6, *CLIENT)
    ids = prompts(4, 9)
    full = generator.bytes_sent(ids)
    ids[0, :5] = ids[1, 3:] = ids[2, 2:6] = ids[3, 1:] = -1
    assert generator.bytes_sent(ids) == full
    Reference(model).check(ids, np.load(generator.out / "alice/tokens.npy"))


def test_one_token_follows_a_prompt_of_one(generator):
    generator.load(model := llama(), 1)
    Reference(model).check([[5]], generator([[5]]))


def test_a_stop_token_fills_the_reply_and_changes_no_traffic(generator):
    model, ids = llama(), prompts(6, 4)
    generator.load(model, 10)
    stop = generator(ids)[0, 2]
    generator.load(model, 10, "--stop-token", stop)
    traffic = generator.bytes_sent(ids)
    tokens = np.load(generator.out / "alice/tokens.npy")
    assert (tokens[0, 2:] == stop).all() and (tokens[:, -1] != stop).any()
    Reference(model).check(ids, tokens, stop)
    assert generator.bytes_sent(prompts(6, 4, seed=1)) == traffic


@pytest.mark.parametrize(("temperature", "k"), [(2.0, None), (None, 3), (3.0, 8)])
def test_tokens_are_drawn_with_the_models_chances(generator, temperature, k):
    options = [*(["--temperature", temperature] * bool(temperature)), *(["--top-k", k] * bool(k))]
    generator.load(model := llama(layers=1), 2, "--context", 4, *options)
    tokens = generator(np.full((1500, 1), 9))
    first = np.bincount(tokens[:, 0]).argmax()
    for prompt, drawn in ([9], tokens[:, 0]), ([9, first], tokens[tokens[:, 0] == first, 1]):
        logits = Reference(model).logits(prompt)[-1].astype(float)
        allowed = np.argsort(-logits)[:k]
        counts = np.bincount(drawn, minlength=VOCABULARY)[allowed]
        assert counts.sum() == len(drawn)
        chances = special.softmax(logits[allowed] / (temperature or 1))
        # Each of these sums is binomial, so together they fail by chance in under 1e-7 of runs.
        for count, chance in zip(np.cumsum(counts)[:-1], np.cumsum(chances), strict=False):
            assert stats.binomtest(int(count), len(drawn), chance).pvalue > 5e-10


def test_large_activations_choose_the_ring(generator):
    for outlier, ring in (12, 64), (400, 128):
        model, ids = llama(outlier=outlier), prompts(2, 5)
        assert f"in the {ring}-bit ring" in generator.load(model, 4).stdout
        Reference(model).check(ids, generator(ids))


def test_the_printed_cost_is_the_runs(generator):
    printed = generator.load(gpt2(), 5, *CLIENT).stdout
    prompt, token, weights = map(float, re.findall(r"([\d.]+) MB", printed))
    sent = sum(each[0] for each in generator.bytes_sent(prompts(1, 32)).values())
    assert sent / 1e6 == pytest.approx(prompt + 5 * token + weights, abs=0.004)


def test_only_the_receiver_gets_anything(generator, moose):
    generator.load(gpt2(), 3, "--stop-token", 0, "--top-k", 4, *CLIENT)
    page = " ".join(moose("inspect", generator.out / "graph.json").stdout.split())
    for server in "bob", "carol", "dave":
        assert (
            f"{server} computes, and is trusted to follow the protocol. It gets no release." in page
        )
    assert "alice is a client, and may send anything. It gets release 1," in page
    assert "Everyone learns how many steps" not in page


def test_tokens_are_printed_as_they_come(generator):
    generator.load(gpt2(), 34)
    lines = generator.run(prompts(2, 3), "--stream").stdout.splitlines()
    tokens = np.load(generator.out / "alice/tokens.npy")
    assert np.array_equal(np.hstack([json.loads(line) for line in lines]), tokens)


def test_wrong_prompts_are_refused(generator):
    generator.load(gpt2(), 6, *CLIENT)
    for ids, message in [
        ([[1, VOCABULARY]], f"under {VOCABULARY}, the size of the vocabulary"),
        ([[1, 2], [-1, -1]], "every row of the prompt must have a token"),
        (prompts(1, POSITIONS - 5), f"at most {POSITIONS - 6} slots"),
        ([1, 2], "the shape is (2,)"),
        (np.zeros((1, 0), np.int64), "every row of the prompt must have a token"),
    ]:
        done = generator.run(ids, check=False)
        assert done.returncode == 1 and message in done.stderr, done.stderr
        assert not (generator.out / "alice/tokens.npy").exists()
    Reference(gpt2()).check(ids := prompts(1, POSITIONS - 6), generator(ids))


def without_logits():
    model = gpt2()
    model.graph.output.remove(model.graph.output[0])
    return model


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (llama(window=16), [4], "if it has a sliding window, give that as --context"),
        (llama(gate="Tanh"), [4], "where they have attention, GELU, SiLU or ReLU"),
        (llama(tiled=True), [4], "lays out its heads or its rotations in another way"),
        (without_logits(), [4], "--task text-generation-with-past"),
        (gpt2(), [0], f"--generate must be from 1 to {POSITIONS - 1}"),
        (gpt2(), [4, "--context", 97], f"--context must be from 2 to {POSITIONS}"),
        (gpt2(), [4, "--stop-token", VOCABULARY], "--stop-token must be under 67"),
        (gpt2(), [4, "--top-k", 0], "--top-k must be at least 1"),
        (gpt2(), [4, "--temperature", "nan"], "--temperature must be 0, or from"),
        (gpt2(), [4, "--floats"], "cannot be used with"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_refusals_say_why(generator, model, options, message):
    done = generator.load(model, *options, check=False)
    assert done.returncode and message in done.stderr, done.stderr
    assert not generator.out.exists()


def test_a_context_within_the_window_is_taken(generator):
    generator.load(model := llama(window=16), 8, "--context", 16)
    Reference(model).check(ids := prompts(2, 8), generator(ids))
