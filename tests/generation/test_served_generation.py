"""Generation against real servers: streams, batches and conversations."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pymoose as pm
import pytest
from decoders import POSITIONS, VOCABULARY, Reference, gpt2, llama, prompts
from servers import FOURTH, SERVERS, Cluster, until
from tokenizers import Tokenizer, models, pre_tokenizers

CHAT = Path(__file__).resolve().parents[2] / "examples/chat/chat.py"


class Site(Cluster):
    def start(self, model, *options, serving=(), parties="bob,carol,dave"):
        onnx.save(model, self.folder / "model.onnx")
        parties = ",".join([parties, *FOURTH])
        arguments = "import", "model.onnx", "-o", ".", "--parties", parties, "--generate", *options
        self.moose(*arguments, cwd=self.folder)
        self.serve(*serving, roles=[role for role in SERVERS if role in parties or role == "bob"])
        self.graph, self.reference = self.folder / "graph.json", Reference(model)
        return self.stack.enter_context(pm.Client("alice", self.folder / "cluster.toml"))

    def runs(self, count):
        """carol's log of her first runs."""
        self.servers["carol"].wait_for("run", count)
        return self.servers["carol"].log("run")

    def resident(self):
        return self.servers["carol"].metric("moose_resident_bytes")


@pytest.fixture
def site(moose, tmp_path):
    with Site(moose, tmp_path) as site:
        yield site


class Checked:
    """A conversation in which each reply is checked against all that came before."""

    def __init__(self, site, client, rows=1, **options):
        self.conversation = pm.Conversation(client, site.graph, **options)
        self.reference, self.said = site.reference, np.zeros((rows, 0), np.int64)

    def turn(self, prompt):
        reply = np.stack(list(self.conversation.send(prompt)), axis=1)
        self.said = np.hstack([self.said, prompt])
        self.reference.check(self.said, reply, stop := self.conversation.stop_token)
        after_stop = np.cumsum(reply == stop, axis=1) > (reply == stop)
        self.said = np.hstack([self.said, np.where(after_stop, -1, reply)])
        return reply


def test_tokens_stream_from_weights_that_stay(site):
    client, ids = site.start(gpt2(), 40), prompts(5, 6)
    site.reference.check(ids, np.hstack(list(client.stream(site.graph, {"input_ids": ids}))))
    site.reference.check(ids[:1], client.run(site.graph, {"input_ids": ids[:1]})["tokens"])
    weights = (site.folder / "bob/model.safetensors").stat().st_size / 4
    assert 7 * weights < site.resident() < 9 * weights


def test_a_token_arrives_before_the_run_ends_and_hanging_up_ends_it(site):
    client = site.start(llama(), 2000)
    stream = client.stream(site.graph, {"input_ids": prompts(1, 3)})
    site.reference.check(prompts(1, 3), np.hstack([next(stream), next(stream)]))
    stream.close()
    assert site.runs(1)[0]["outcome"] == "cancelled"


@pytest.mark.parametrize(
    ("model", "parties"),
    [(gpt2(), "bob,carol,dave"), (llama(), "alice,bob,carol")],
    ids=["client", "party"],
)
def test_conversations_go_on_from_their_own_caches(site, model, parties):
    client = site.start(model, 5, "--conversation", parties=parties)
    first, second = Checked(site, client, 2, pad_to=4), Checked(site, client, pad_to=4)
    for turn in range(3):
        first.turn(prompts(2, 3, turn))
        second.turn(prompts(1, 4, turn + 10))
    # No turn failed, as one that had to be sent again would have.
    assert [run["outcome"] for run in site.runs(6)] == ["ok"] * 6
    assert not list(site.folder.glob("*/runs/*/conversation"))
    # A run outside a conversation starts with nothing.
    site.reference.check(ids := prompts(1, 4), client.run(site.graph, {"input_ids": ids})["tokens"])


def test_what_follows_a_stop_is_no_part_of_the_next_turn(site):
    model, ids = llama(), prompts(1, 4)
    stop = Reference(model).logits(ids[0])[-1].argmax()
    chat = Checked(site, site.start(model, 12, "--conversation", "--stop-token", stop))
    assert chat.turn(ids).tolist() == [[stop]]
    assert chat.conversation.wait()["tokens"].tolist() == [[stop] * 12]
    chat.turn(prompts(1, 5, seed=1))


def test_caches_keep_within_the_budget_and_a_dropped_one_is_sent_again(site):
    client = site.start(llama(), 8, "--conversation", serving=["--max-resident", "390KB"])
    client.run(site.graph, {"input_ids": prompts(1, 1)})
    weights = site.resident()
    first, second = (Checked(site, client, 4, pad_to=8) for _ in range(2))
    first.turn(prompts(4, 8))
    cache = site.resident() - weights
    assert weights + cache < 390_000 < weights + 3 * cache
    second.turn(prompts(4, 16, seed=1))
    assert weights + cache < site.resident() <= 390_000
    first.turn(prompts(4, 2, seed=2))
    assert [run["outcome"] for run in site.runs(5)] == ["ok", "ok", "ok", "forgotten", "ok"]
    del first, second
    client.close()
    until(lambda: site.resident() == weights)


def test_a_conversation_outlives_a_failed_turn_and_a_restart(site):
    chat = Checked(site, site.start(gpt2(), 6, "--conversation"), pad_to=2)
    chat.turn(prompts(1, 4))
    with pytest.raises(pm.MooseError, match="size of the vocabulary"):
        chat.turn([[VOCABULARY]])
    with pytest.raises(pm.MooseError, match=f"conversation may have at most {POSITIONS - 6} slots"):
        chat.turn(prompts(1, POSITIONS - 14))
    chat.turn(prompts(1, 3, seed=1))
    site.servers["dave"].kill()
    site.serve(roles=["dave"])
    chat.turn(prompts(1, 3, seed=2))


def test_a_graph_that_keeps_nothing_has_no_conversations(site):
    with pytest.raises(pm.MooseError, match="--conversation"):
        pm.Conversation(site.start(gpt2(), 2), site.graph)


def test_the_chat_example(moose, tmp_path):
    words = ["<|im_start|>", "<|im_end|>", "user", "assistant"]
    words += [f"w{at}" for at in range(VOCABULARY - len(words))]
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(words[:2])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    onnx.save(model := llama(), tmp_path / "model.onnx")
    command = [sys.executable, CHAT, tmp_path, "--tokens", "5", "--moose", moose.path]
    done = subprocess.run(command, input="w1 w2\nw3\n", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    replies = [
        line.split("model> ")[1].split() for line in done.stdout.splitlines() if "model> " in line
    ]
    assert len(replies) == 2
    prompt = (
        tokenizer.compile().encode("<|im_start|>user\nw1 w2<|im_end|>\n<|im_start|>assistant\n").ids
    )
    Reference(model).check([prompt], np.array([[words.index(word) for word in replies[0]]]))


@pytest.mark.parametrize("parties", ["bob,carol,dave", "alice,carol,dave"])
def test_a_conversation_is_sent_again_to_new_weights(site, parties):
    chat = Checked(site, site.start(gpt2(), 4, "--conversation", parties=parties), pad_to=4)
    chat.turn(prompts(1, 4))
    weights = site.folder / "bob/model.safetensors"
    shutil.copy(weights, weights.with_name("new")).rename(weights)
    chat.turn(prompts(1, 3, seed=1))
    assert [run["outcome"] for run in site.runs(3)] == ["ok", "forgotten", "ok"]
