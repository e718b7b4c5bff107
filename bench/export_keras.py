"""Trains small Keras networks on scikit-learn's digits, and exports them with tf2onnx.

    pip install tensorflow-cpu tf2onnx onnxruntime scikit-learn
    python bench/export_keras.py FOLDER

Each model goes to FOLDER/NAME/model.onnx, for bench/models.py to run.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnxruntime
import tensorflow as tf
import tf2onnx
from keras import layers
from sklearn.datasets import load_digits

ROWS = 20


def gelu(x: Any) -> Any:
    """Keras's own is exported with `Erfc`, which is no ONNX op."""
    return 0.5 * x * (1 + keras.ops.erf(x / 2**0.5))


def tanh_gelu(x: Any) -> Any:
    return keras.activations.gelu(x, approximate=True)


def keras_mlp(x: Any) -> Any:
    x = layers.Dense(32, "relu")(layers.Flatten()(x))
    x = layers.Dropout(0.1)(layers.BatchNormalization()(x))
    return layers.Dense(16, tanh_gelu)(x)


def keras_cnn(x: Any) -> Any:
    x = layers.Conv2D(8, 3, padding="same")(layers.Rescaling(1 / 16)(x))
    x = layers.ReLU(6.0)(layers.BatchNormalization(momentum=0.5)(x))
    x = layers.DepthwiseConv2D(3, 2, "same", depth_multiplier=2)(x)
    x = layers.Activation("swish")(layers.BatchNormalization(momentum=0.5)(x))
    x = x + layers.SeparableConv2D(16, 3, padding="same", activation="relu")(x)
    x = layers.MaxPooling2D()(layers.ZeroPadding2D()(x))
    return layers.GlobalAveragePooling2D()(layers.AveragePooling2D(2, 1, "same")(x))


def keras_attention(x: Any) -> Any:
    """Each row of a picture is a token."""
    x = layers.Dense(16)(layers.Reshape((8, 8))(x))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x))
    x = x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
    x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, gelu)(x)))
    return layers.GlobalAveragePooling1D()(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--opset", type=int, default=15)
    arguments = parser.parse_args()
    digits = load_digits()
    pictures = digits.images[..., None].astype(np.float32)
    signature = [tf.TensorSpec((None, 8, 8, 1), tf.float32, name="pictures")]
    for body in keras_mlp, keras_cnn, keras_attention:
        keras.utils.set_random_seed(0)
        given = keras.Input((8, 8, 1))
        model = keras.Model(given, layers.Dense(10)(body(given)))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        model.fit(pictures[ROWS:], digits.target[ROWS:], epochs=5, verbose=0)
        folder = arguments.folder / body.__name__
        folder.mkdir(parents=True, exist_ok=True)
        path, inputs = str(folder / "model.onnx"), {"pictures": pictures[:ROWS]}
        tf2onnx.convert.from_keras(model, signature, arguments.opset, output_path=path)
        np.savez(folder / "inputs.npz", **inputs)
        np.save(folder / "expected.npy", onnxruntime.InferenceSession(path).run(None, inputs)[0])
        print(folder, flush=True)


if __name__ == "__main__":
    main()
