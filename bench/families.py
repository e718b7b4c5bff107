"""Tries `moose import --generate` on Optimum's exports of small random decoders of many families.

It needs torch, transformers, optimum-onnx and onnxruntime, and a built `moose`, whose path is in
MOOSE. Each reply of 12 tokens must be onnxruntime's, or the import must say why it refuses.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from optimum.exporters.onnx import onnx_export_from_model
from serve_hosts import MOOSE
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/generation"))
from decoders import Reference  # type: ignore[import-not-found]

SIZES = {
    "vocab_size": 211,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": {},
    "gpt2 eager": {"attn_implementation": "eager"},
    "llama": GROUPED | {"rope_scaling": LLAMA_3 | {"original_max_position_embeddings": 32}},
    "llama eager": GROUPED | {"attn_implementation": "eager"},
    "mistral": GROUPED,
    "qwen2": GROUPED,
    "gemma": GROUPED,
    "granite": GROUPED,
    "olmo": {},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64, "init_std": 0.2},
    "phi3": {"pad_token_id": 0},
    "qwen3": GROUPED,
    "gpt_neox": {},
    "bloom": {},
}


def attempt(name: str, folder: Path) -> str:
    torch.manual_seed(0)
    config = AutoConfig.for_model(name.split()[0], **SIZES, **FAMILIES[name])
    model = AutoModelForCausalLM.from_config(config).eval()
    for weights in model.parameters():
        weights.data += 0.2 * torch.randn_like(weights) * (weights.ndim == 1)
    if not (folder / "model.onnx").exists():
        onnx_export_from_model(model, folder, task="text-generation-with-past", do_validation=False)
    command = [str(MOOSE), "import", "model.onnx", "-o", ".", "--generate", "12", "--context", "64"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        return done.stderr.strip()
    ids = np.random.default_rng(0).integers(0, 211, (4, 9))
    np.save(folder / "alice/input_ids.npy", ids)
    subprocess.run([MOOSE, "run", folder], check=True, stdout=subprocess.DEVNULL)
    Reference(str(folder / "model.onnx")).check(ids, np.load(folder / "alice/tokens.npy"))
    return "agrees with onnxruntime"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for family in FAMILIES:
            base = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
            print(f"{family}: {attempt(family, base / family)}", flush=True)
