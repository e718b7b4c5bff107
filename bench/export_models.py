"""Exports pretrained networks to ONNX, with real inputs and onnxruntime's answers for them.

    pip install torch torchvision timm transformers onnx onnxscript onnxruntime scikit-image
    python bench/export_models.py FOLDER [NAME...]

Each model goes to FOLDER/NAME/model.onnx, for bench/models.py to run. Three are made only when
named: `large`, and `optimum_distilbert` and `optimum_distilgpt2`, which need `optimum-onnx`.
`whisper` needs the program `espeak-ng`, to speak its inputs.
"""

import argparse
import codecs
import contextlib
import io
import shutil
import subprocess
import sys
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import scipy.signal  # type: ignore[import-untyped]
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


def zen() -> list[str]:
    """The 20 lines of The Zen of Python."""
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return [line for line in codecs.decode(this.s, "rot13").splitlines() if line]


def sentences(name: str, side: str = "right") -> Inputs:
    """Those lines, padded to one length."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(zen(), padding=True, return_tensors="np"))


def speech(line: str) -> Any:
    """A line as espeak-ng says it, at 16 kHz."""
    said = subprocess.run(["espeak-ng", "--stdout", line], check=True, capture_output=True).stdout
    with wave.open(io.BytesIO(said)) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 2**15
        return scipy.signal.resample_poly(samples, 16000, sound.getframerate())


def train(model: Any, x: Any, y: Any, steps: int, batch: int) -> Any:
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(steps):
        rows = torch.randint(len(x), (batch,))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model.eval()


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
            if len(names) == 1:
                return pick(self.model(*values))
            return pick(self.model(**dict(zip(names, values, strict=True))))

    axes = {0: "batch", 1: "sequence"} if "input_ids" in inputs else {0: "batch"}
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


def minilm_int8(path: Path) -> Inputs:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)
    return sentences("sentence-transformers/all-MiniLM-L6-v2")


class UNet(torch.nn.Module):  # type: ignore[misc]
    """Four levels. It goes up by transposed convolutions, and last by bilinear interpolation."""

    def __init__(self, widths: tuple[int, ...] = (8, 16, 32, 64), classes: int = 3) -> None:
        super().__init__()
        nn = torch.nn

        def layer(given: int, made: int) -> list[Any]:
            return [nn.Conv2d(given, made, 3, padding=1), nn.BatchNorm2d(made), nn.ReLU()]

        def block(given: int, made: int) -> Any:
            return nn.Sequential(*layer(given, made), *layer(made, made))

        def grow(wide: int) -> Any:
            if wide > widths[1]:
                return nn.ConvTranspose2d(wide, wide // 2, 2, 2)
            larger = nn.Upsample(scale_factor=2, mode="bilinear")
            return nn.Sequential(nn.Conv2d(wide, wide // 2, 1), larger)

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(map(grow, widths[:0:-1]))
        self.up = nn.ModuleList(block(wide, wide // 2) for wide in widths[:0:-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: Any) -> Any:
        levels = [self.down[0](x)]
        for block in self.down[1:]:
            levels.append(block(torch.nn.functional.max_pool2d(levels[-1], 2)))
        x = levels.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([levels.pop(), grow(x)], 1))
        return self.head(x)


def unet(path: Path) -> Inputs:
    """Trained here, to tell the dark, middling and bright regions of the pictures apart."""
    torch.manual_seed(0)
    inputs = pictures(*IMAGENET)
    small = torch.from_numpy(inputs["pixel_values"][:, :, ::4, ::4])
    light = torch.nn.functional.avg_pool2d(small.mean(1), 5, 1, 2)
    model = train(UNet(), small, torch.bucketize(light, torch.tensor([-0.5, 0.5])), 100, 4)
    return export(path, model, inputs, lambda logits: logits, 17, False)


class Reader(torch.nn.Module):  # type: ignore[misc]
    """Classifies bytes with two bidirectional LSTM layers."""

    def __init__(self, classes: int, units: int = 64) -> None:
        super().__init__()
        self.embed = torch.nn.Embedding(256, 32)
        self.lstm = torch.nn.LSTM(32, units, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(2 * units, classes)

    def forward(self, ids: Any) -> Any:
        _, (last, _) = self.lstm(self.embed(ids))
        return self.head(torch.cat([last[-2], last[-1]], 1))


def lstm(path: Path) -> Inputs:
    """Trained here, to tell which of four modules of Python 128 bytes of source are from."""
    torch.manual_seed(0)
    texts = [
        Path(module.__file__ or "").read_bytes() for module in (argparse, codecs, shutil, wave)
    ]
    x = torch.tensor([list(text[: 128 * 128]) for text in texts]).reshape(-1, 128)
    model = train(Reader(len(texts)), x, torch.arange(len(x)) // 128, 150, 16)
    return export(path, model, {"input_ids": x[::26].numpy()}, lambda logits: logits, 17, False)


def whisper(path: Path) -> Inputs:
    """The encoder, on 30 seconds of sound that start with a spoken line."""
    name = "openai/whisper-tiny"
    listen = transformers.WhisperFeatureExtractor.from_pretrained(name)
    inputs = dict(listen([*map(speech, zen())], sampling_rate=16000, return_tensors="np"))
    model = transformers.WhisperModel.from_pretrained(name).encoder
    return export(path, model, inputs, lambda out: out.last_hidden_state, 17, False)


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
MODELS += [unet, lstm, whisper, minilm_int8]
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
            # One row at a time, since a batch of long attention takes gigabytes.
            rows = zip(*(value[:, None] for value in inputs.values()), strict=True)
            answers = [session.run(None, dict(zip(inputs, row, strict=True)))[0] for row in rows]
            np.save(folder / "expected.npy", np.concatenate(answers))
            print(folder, flush=True)


if __name__ == "__main__":
    main()
