"""Finds a sentence's topic in secret: bob's transformer embeds it, and only alice sees the words.

pip install huggingface_hub numpy "tokenizers>=1"
python examples/pretrained/sentence.py "My chest hurts when I climb the stairs."
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

parser = argparse.ArgumentParser(description="Finds a sentence's topic in secret.")
parser.add_argument("sentence")
parser.add_argument("--topics", nargs="+", default=["health", "money", "sport", "travel", "food"])
parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="its name on Hugging Face")
arguments = parser.parse_args()

tokenizer = Tokenizer.from_file(hf_hub_download(arguments.model, "tokenizer.json"))
tokenizer.padding = Padding()
texts = tokenizer.compile().encode_batch([arguments.sentence, *arguments.topics])
inputs = {
    "input_ids": np.array([text.ids for text in texts], np.int64),
    "attention_mask": np.array([text.attention_mask for text in texts], np.int64),
    "token_type_ids": np.array([text.type_ids for text in texts], np.int64),
}

with tempfile.TemporaryDirectory() as scratch:
    folder, model = Path(scratch), hf_hub_download(arguments.model, "onnx/model.onnx")
    subprocess.run(["moose", "import", model, "-o", folder], check=True)
    for name, value in inputs.items():
        np.save(folder / f"alice/{name}.npy", value)
    subprocess.run(["moose", "run", folder / "graph.json"], check=True)
    states = np.load(folder / "alice/last_hidden_state.npy")

embeddings = (states * inputs["attention_mask"][..., None]).sum(1)
embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
likeness = embeddings[1:] @ embeddings[0]
print("Topic:", arguments.topics[likeness.argmax()])
