"""Trains the network of graph.json, and writes bob's weights and alice's sample images.

Needs scikit-learn, which carries the data set. examples/README.md credits it.
"""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
SAMPLES = 10

images, labels = load_digits(return_X_y=True)
train, test, train_labels, test_labels = train_test_split(images / 16, labels, random_state=0)
model = MLPClassifier(hidden_layer_sizes=[32], max_iter=1000, random_state=0).fit(
    train, train_labels
)
print(f"accuracy on {len(test)} held-out images: {model.score(test, test_labels):.1%}")

arrays = {"alice/images": test[:SAMPLES]}
for layer, (weights, biases) in enumerate(zip(model.coefs_, model.intercepts_, strict=True), 1):
    arrays |= {f"bob/weights{layer}": weights, f"bob/biases{layer}": biases}
for name, array in arrays.items():
    (HERE / name).parent.mkdir(exist_ok=True)
    np.save(HERE / f"{name}.npy", array.astype(np.float32))
np.save(HERE / "alice/true_digits.npy", test_labels[:SAMPLES])
