"""Real weights from Hugging Face, on 20 real inputs each. bench/models.py runs larger models."""

import codecs
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx.helper import make_node
from onnx_tools import make_model, reference
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images
from tokenizers import Padding, Tokenizer

pytestmark = pytest.mark.download
MINILM = "Xenova/all-MiniLM-L6-v2"


def zen_of_python():
    import this

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.padding = Padding()
    texts = tokenizer.compile().encode_batch(
        [*filter(None, codecs.decode(this.s, "rot13").splitlines())]
    )
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.int64([getattr(t, field) for t in texts]) for name, field in fields.items()}


def test_minilm_embeds_the_zen_of_python(secret):
    inputs, model = zen_of_python(), hf_hub_download(MINILM, "onnx/model.onnx")
    assert "64-bit ring" in secret.load(model).stdout
    assert [secret.op_names().count(op) for op in ["gelu", "layer_norm", "erf"]] == [6, 13, 0]
    secret.start(inputs)
    both = [secret.result("last_hidden_state"), reference(model, inputs)["last_hidden_state"]]
    found, expected = (states / np.linalg.norm(states, axis=2, keepdims=True) for states in both)
    assert len(found) == 20 and (found * expected).sum(2).min() > 0.9999


def test_minilm_in_int8_embeds_a_sentence(secret):
    inputs = {name: value[:1, :10] for name, value in zen_of_python().items()}
    model = hf_hub_download(MINILM, "onnx/model_quantized.onnx")
    assert "fixed(32, 28)" in secret.load(model).stdout
    secret.start(inputs)
    both = [secret.result("last_hidden_state"), reference(model, inputs)["last_hidden_state"]]
    found, expected = (states.mean(1)[0] for states in both)
    # One activation that rounds the other way spreads until the two runs' noise is independent.
    assert found @ expected / np.linalg.norm(found) / np.linalg.norm(expected) > 0.98


def resnet18(inputs):
    """The network around timm's weights, with its batch norms unfolded."""
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []

    def add(op, *inputs, **attributes):
        nodes.append(make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, conv, norm, stride):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ["weight", "bias", "running_mean", "running_var"]
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", layer("pixels", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        y = add("Relu", layer(x, f"{block}.conv1", f"{block}.bn1", 1 + halves))
        y = layer(y, f"{block}.conv2", f"{block}.bn2", 1)
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
        x = add("Relu", add("Add", x, y))
    logits = add(
        "Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1
    )
    return make_model(nodes, inputs, [logits], weights), logits


def test_resnet18_classifies_parts_of_photographs(secret):
    corners = [(top, left) for top in (20, 200) for left in range(0, 450, 100)]
    photos = load_sample_images().images
    parts = np.stack([p[y : y + 192 : 2, x : x + 192 : 2] for p in photos for y, x in corners])
    standard = (parts / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    inputs = {"pixels": standard.transpose(0, 3, 1, 2).astype(np.float32)}
    model, logits = resnet18(inputs)
    assert "64-bit ring" in secret.load(model).stdout
    secret.start(inputs)
    found, expected = secret.result(logits), reference(model, inputs)[logits]
    error = np.abs(found - expected).max()
    assert len(found) == 20 and error < 0.05
    assert (expected.max(1) - expected[range(20), found.argmax(1)]).max() <= error


def test_the_sentence_example(moose):
    script = Path(__file__).parent.parent.parent / "examples/pretrained/sentence.py"
    command = [sys.executable, script, "My chest hurts when I climb the stairs."]
    path = {"PATH": f"{moose.path.parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.stdout.endswith("Topic: health\n"), done.stderr
