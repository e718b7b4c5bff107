"""Classifies a picture in secret: bob's ResNet answers, and only alice sees the picture.

pip install torch timm onnxscript pillow
python examples/pretrained/picture.py photo.jpg
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

parser = argparse.ArgumentParser(description="Classifies a picture in secret.")
parser.add_argument("picture", type=Path)
parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="its name on Hugging Face")
arguments = parser.parse_args()

model = timm.create_model(f"hf_hub:{arguments.model}", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
pixels = prepare(Image.open(arguments.picture).convert("RGB"))[None]

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(model, (torch.zeros_like(pixels),), folder / "model.onnx", **names)
    subprocess.run(["moose", "import", folder / "model.onnx", "-o", folder], check=True)
    np.save(folder / "alice/pixels.npy", pixels.numpy())
    subprocess.run(["moose", "run", folder / "graph.json"], check=True)
    chances = torch.from_numpy(np.load(folder / "alice/logits.npy"))[0].softmax(0)

classes = timm.data.ImageNetInfo()
for index in chances.topk(3).indices.tolist():
    print(f"{chances[index]:6.1%}  {classes.index_to_description(index)}")
