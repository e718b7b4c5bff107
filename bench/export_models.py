"""Exports pretrained networks to ONNX, with real inputs and onnxruntime's answers for them.

    pip install torch torchvision timm transformers onnx onnxscript onnxruntime scikit-image
    python bench/export_models.py FOLDER [NAME...]

Each model goes to FOLDER/NAME/model.onnx, for bench/models.py to run. Three are made only when
named: `large`, and `optimum_distilbert` and `optimum_distilgpt2`, which need `optimum-onnx`.
"""

import argparse
import codecs
import contextlib
import io
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import skimage
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image

Inputs = dict[str, Any]

# Photographs and scans that come with scikit-image.
PICTURES = (
    "astronaut.png brick.png camera.png cell.png chelsea.png clock_motion.png coffee.png coins.png "
    "grass.png gravel.png horse.png hubble_deep_field.jpg ihc.png logo.png moon.png "
    "motorcycle_left.png page.png retina.jpg rocket.jpg text.png"
)
IMAGENET = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
BERT = "google-bert/bert-base-uncased"
MINILM = "Xenova/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
GPT = "distilbert/distilgpt2"


def pictures(mean: list[float], deviation: list[float]) -> Inputs:
    files = [Path(skimage.data_dir) / name for name in PICTURES.split()]
    pixels = np.array([Image.open(file).convert("RGB").resize((224, 224)) for file in files])
    standard = (pixels / 255 - mean) / deviation
    return {"pixel_values": standard.transpose(0, 3, 1, 2).astype(np.float32)}


def sentences(name: str, side: str = "right") -> Inputs:
    """The 20 lines of The Zen of Python, padded to one length."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    lines = [line for line in codecs.decode(this.s, "rot13").splitlines() if line]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(lines, padding=True, return_tensors="np"))


def export(
    path: Path, model: Any, inputs: Inputs, pick: Callable[[Any], Any], opset: int, dynamo: bool
) -> Inputs:
    """Exports `pick(model(**inputs))`, with the batch and any sequence left symbolic."""
    names = list(inputs)

    class Wrapper(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            if names == ["pixel_values"]:
                return pick(self.model(*values))
            return pick(self.model(**dict(zip(names, values, strict=True))))

    axes = {0: "batch"} if "pixel_values" in inputs else {0: "batch", 1: "sequence"}
    sizes = (
        {"dynamic_shapes": (tuple(axes for _ in names),)}
        if dynamo
        else {"dynamic_axes": dict.fromkeys(names, axes)}
    )
    example = tuple(torch.from_numpy(value[:2]) for value in inputs.values())
    settings = {"input_names": names, "output_names": ["output"], "opset_version": opset}
    torch.onnx.export(Wrapper().eval(), example, path, dynamo=dynamo, **settings, **sizes)
    return inputs


def resnet18(path: Path) -> Inputs:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    return export(path, model, pictures(*IMAGENET), lambda logits: logits, 9, False)


def resnet50(path: Path) -> Inputs:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(path, model, pictures(*IMAGENET), lambda out: out.logits, 17, False)


def minilm(path: Path) -> Inputs:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)
    return sentences("sentence-transformers/all-MiniLM-L6-v2")


def distilbert(path: Path) -> Inputs:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(SENTIMENT)
    inputs = {name: sentences(SENTIMENT)[name] for name in ["input_ids", "attention_mask"]}
    return export(path, model, inputs, lambda out: out.logits, 14, False)


def bert(path: Path) -> Inputs:
    model = transformers.AutoModel.from_pretrained(BERT)
    return export(path, model, sentences(BERT), lambda out: out.last_hidden_state, 18, True)


def vit(path: Path) -> Inputs:
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return export(path, model, pictures([0.5] * 3, [0.5] * 3), lambda out: out.logits, 23, True)


def distilgpt2(path: Path) -> Inputs:
    model = transformers.AutoModelForCausalLM.from_pretrained(GPT, use_cache=False)
    return export(path, model, sentences(GPT, "left"), lambda out: out.logits[:, -1], 17, False)


def optimum(path: Path, name: str, task: str) -> None:
    command = [str(Path(sys.executable).with_name("optimum-cli")), "export", "onnx"]
    subprocess.run([*command, "--model", name, "--task", task, path.parent], check=True)


def optimum_distilbert(path: Path) -> Inputs:
    optimum(path, SENTIMENT, "text-classification")
    return {name: sentences(SENTIMENT)[name] for name in ["input_ids", "attention_mask"]}


def optimum_distilgpt2(path: Path) -> Inputs:
    """The first four tokens of each line, since this export gives logits for every position."""
    optimum(path, GPT, "text-generation")
    inputs = {name: value[:, :4] for name, value in sentences(GPT).items()}
    return inputs | {"position_ids": np.tile(np.arange(4), (len(inputs["input_ids"]), 1))}


def large(path: Path) -> Inputs:
    """Random dense layers whose float64 weights take 2.3 GB, which one ONNX file cannot hold."""
    width, depth, rng = 4096, 17, np.random.default_rng(0)
    nodes, weights = [], [onnx.numpy_helper.from_array(np.ones(width), "gain")]
    for layer in range(depth):
        matrix = rng.normal(size=(width, width)) / np.sqrt(width)
        weights.append(onnx.numpy_helper.from_array(matrix, f"w{layer}"))
        onnx.external_data_helper.set_external_data(weights[-1], "model.onnx.data")
        nodes += [
            onnx.helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]),
            onnx.helper.make_node("LayerNormalization", [f"y{layer}", "gain"], [f"x{layer + 1}"]),
        ]
    given, result = (
        [onnx.helper.make_tensor_value_info(f"x{at}", onnx.TensorProto.DOUBLE, ["batch", width])]
        for at in (0, depth)
    )
    graph = onnx.helper.make_graph(nodes, "large", given, result, weights)
    opsets = [onnx.helper.make_opsetid("", 17)]
    path.with_name("model.onnx.data").unlink(missing_ok=True)
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return {"x0": rng.normal(size=(1, width))}


MODELS = [minilm, resnet18, resnet50, distilbert, bert, distilgpt2, vit]
ON_REQUEST = [optimum_distilbert, optimum_distilgpt2, large]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    for make in MODELS + ON_REQUEST:
        if make.__name__ in (arguments.names or [usual.__name__ for usual in MODELS]):
            folder = arguments.folder / make.__name__
            folder.mkdir(parents=True, exist_ok=True)
            inputs = make(folder / "model.onnx")
            session = onnxruntime.InferenceSession(folder / "model.onnx")
            np.savez(folder / "inputs.npz", **inputs)
            np.save(folder / "expected.npy", session.run(None, inputs)[0])
            print(folder, flush=True)


if __name__ == "__main__":
    main()
