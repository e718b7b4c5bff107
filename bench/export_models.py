"""Exports pretrained networks to ONNX, with real inputs and onnxruntime's answers for them.

    pip install torch torchvision timm transformers onnx onnxscript onnxruntime scikit-image
    python bench/export_models.py FOLDER [NAME...]

Each model goes to FOLDER/NAME/model.onnx, for bench/models.py to run.
"""

import argparse
import codecs
import contextlib
import io
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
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


MODELS = [minilm, resnet18, resnet50, distilbert, bert, distilgpt2, vit]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    for make in MODELS:
        if make.__name__ in (arguments.names or [make.__name__]):
            folder = arguments.folder / make.__name__
            folder.mkdir(parents=True, exist_ok=True)
            inputs = make(folder / "model.onnx")
            session = onnxruntime.InferenceSession(folder / "model.onnx")
            np.savez(folder / "inputs.npz", **inputs)
            np.save(folder / "expected.npy", session.run(None, inputs)[0])
            print(folder, flush=True)


if __name__ == "__main__":
    main()
