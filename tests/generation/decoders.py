"""Tiny decoders with a cache, in the layout and the spellings of Optimum's exports."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

onnxruntime.set_default_logger_severity(3)
VOCABULARY, WIDTH, HEADS, HEAD, POSITIONS = 67, 24, 4, 6, 96
END = np.iinfo(np.int64).max


class Builder:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.outputs = [], [], []
        rows = ["batch_size", "sequence_length"]
        self.inputs = [
            helper.make_tensor_value_info(name, TensorProto.INT64, shape)
            for name, shape in [
                ("input_ids", rows),
                ("attention_mask", ["batch_size", "past_sequence_length + sequence_length"]),
                ("position_ids", rows),
            ]
        ]

    def __call__(self, op, *inputs, out=None, **attributes):
        """A node. An input that is not a name becomes a `Constant`."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        out = out or f"{op}_{len(self.nodes)}"
        outs = [out] if isinstance(out, str) else out
        self.nodes.append(helper.make_node(op, names, outs, **attributes))
        return out

    def constant(self, value):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        return self("Constant", value=numpy_helper.from_array(value))

    def stored(self, values):
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def random(self, *shape, mean=0.0, size=1.0):
        return self.stored(self.rng.normal(mean, size, shape))

    def length(self, x, axis):
        return self("Gather", self("Shape", x), [axis])

    def shaped(self, x, like, *rest):
        lengths = [self.length(like, 0), self.length(like, 1), list(rest)]
        return self("Reshape", x, self("Concat", *lengths, axis=0))

    def linear(self, x, inputs, outputs, size=1.0):
        return self("MatMul", x, self.random(inputs, outputs, size=size * inputs**-0.5))

    def gemm(self, x, inputs, outputs):
        weights, bias = (
            self.random(inputs, outputs, size=inputs**-0.5),
            self.random(outputs, size=0.2),
        )
        return self.shaped(
            self("Gemm", self("Reshape", x, [-1, inputs]), weights, bias), x, outputs
        )

    def heads(self, x):
        return self("Transpose", self.shaped(x, x, -1, HEAD), perm=[0, 2, 1, 3])

    def cached(self, layer, kind, new, heads):
        past, present = f"past_key_values.{layer}.{kind}", f"present.{layer}.{kind}"
        shape = ["batch_size", heads, "past_sequence_length", HEAD]
        self.inputs.append(helper.make_tensor_value_info(past, TensorProto.FLOAT, shape))
        self.outputs.append(present)
        return self("Concat", past, new, axis=-2, out=present)

    def mask(self, window):
        past = self("Squeeze", self.length("past_key_values.0.key", 2), [0])
        total = self("Add", past, self("Squeeze", self.length("input_ids", 1), [0]))
        rows, columns = (
            self("Unsqueeze", self("Range", past, total, 1), [1]),
            self("Range", 0, total, 1),
        )
        keep = self("LessOrEqual", columns, rows)
        if window:
            keep = self("And", keep, self("Greater", columns, self("Sub", rows, window)))
        given = self("Unsqueeze", self("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2])
        return self("Where", self("And", keep, given), [0.0], [-np.inf])

    def attention(self, queries, keys, values, mask):
        root = HEAD**-0.25
        keys = self("Mul", self("Transpose", keys, perm=[0, 1, 3, 2]), root)
        scores = self("Add", self("MatMul", self("Mul", queries, root), keys), mask)
        chances = self("Softmax", scores, axis=-1)
        chances = self("Where", self("IsNaN", chances), [0.0], chances)
        joined = self("Transpose", self("MatMul", chances, values), perm=[0, 2, 1, 3])
        return self.shaped(joined, joined, -1)

    def model(self, state, head):
        self("MatMul", state, self.stored(head), out="logits")
        outputs = [
            helper.make_value_info(it, helper.TypeProto()) for it in ["logits", *self.outputs]
        ]
        graph = helper.make_graph(self.nodes, "decoder", self.inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def gpt2(seed=0, layers=2):
    """Learnt positions, layer norms, biases, GELU, and a head that is the embedding."""
    b = Builder(seed)

    def norm(x):
        return b(
            "LayerNormalization", x, b.random(WIDTH, mean=1, size=0.3), b.random(WIDTH, size=0.2)
        )

    embedding = b.rng.normal(0.05, 0.3, (VOCABULARY, WIDTH))
    tokens = b("Gather", b.stored(embedding), b("Reshape", "input_ids", b("Shape", "input_ids")))
    x = b("Add", tokens, b("Gather", b.random(POSITIONS, WIDTH, size=0.5), "position_ids"))
    mask = b.mask(None)
    for layer in range(layers):
        names = [f"{kind}{layer}" for kind in "qkv"]
        parts = b("Split", b.gemm(norm(x), WIDTH, 3 * WIDTH), [WIDTH] * 3, axis=2, out=names)
        q, k, v = map(b.heads, parts)
        k, v = b.cached(layer, "key", k, HEADS), b.cached(layer, "value", v, HEADS)
        x = b("Add", b.gemm(b.attention(q, k, v, mask), WIDTH, WIDTH), x)
        h = b.gemm(norm(x), WIDTH, 4 * WIDTH)
        cubic = b("Add", h, b("Mul", b("Pow", h, 3.0), 0.044715))
        gate = b("Add", b("Tanh", b("Mul", cubic, np.sqrt(2 / np.pi))), 1.0)
        x = b("Add", x, b.gemm(b("Mul", b("Mul", h, 0.5), gate), 4 * WIDTH, WIDTH))
    return b.model(norm(x), embedding.T)


def llama(seed=0, layers=2, groups=2, *, outlier=1.0, window=None, gate="Sigmoid", tiled=False):
    """Rotary positions, grouped attention, RMS norms, a gate, and a head of its own.

    `outlier` enlarges the first gate's values. If `tiled`, heads go to the groups in turn.
    """
    b = Builder(seed)

    def norm(x):
        mean = b("ReduceMean", b("Pow", x, 2.0), [-1])
        standard = b("Mul", x, b("Div", 1.0, b("Sqrt", b("Add", mean, 1e-5))))
        return b("Mul", b.random(WIDTH, mean=1, size=0.3), standard)

    def rotated(x):
        first, second = (
            b("Slice", x, [lo], [hi], [3]) for lo, hi in [(0, HEAD // 2), (HEAD // 2, END)]
        )
        return b(
            "Add", b("Mul", x, cos), b("Mul", b("Concat", b("Neg", second), first, axis=-1), sin)
        )

    def repeated(x):
        batch, slots, each = b.length(x, 0), b.length(x, 2), HEADS // groups
        middle, axis = ([each, groups], 1) if tiled else ([groups, each], 2)
        copies = b(
            "Expand", b("Unsqueeze", x, [axis]), b("Concat", batch, middle, slots, [HEAD], axis=0)
        )
        return b("Reshape", copies, b("Concat", batch, [HEADS], slots, [HEAD], axis=0))

    x = b("Gather", b.random(VOCABULARY, WIDTH, size=0.2), "input_ids")
    mask = b.mask(window)
    rates = 100.0 ** -(np.arange(0, HEAD, 2) / HEAD)
    positions = b("Cast", b("Unsqueeze", "position_ids", [1]), to=TensorProto.FLOAT)
    angles = b("Transpose", b("MatMul", rates[None, :, None], positions), perm=[0, 2, 1])
    angles = b("Concat", angles, angles, axis=-1)
    cos, sin = (b("Unsqueeze", b("Mul", b(op, angles), 1.0), [1]) for op in ["Cos", "Sin"])
    for layer in range(layers):
        h = norm(x)
        q, k, v = (b.heads(b.linear(h, WIDTH, n * HEAD, 1.5)) for n in [HEADS, groups, groups])
        k, v = b.cached(layer, "key", rotated(k), groups), b.cached(layer, "value", v, groups)
        x = b(
            "Add",
            x,
            b.linear(b.attention(rotated(q), repeated(k), repeated(v), mask), WIDTH, WIDTH),
        )
        h, size = norm(x), outlier if layer == 0 else 1.0
        opening, linear = (b.linear(h, WIDTH, 40, size) for _ in range(2))
        x = b("Add", x, b.linear(b("Mul", b("Mul", opening, b(gate, opening)), linear), 40, WIDTH))
    return b.model(norm(x), b.rng.normal(0, 0.5, (WIDTH, VOCABULARY)))


class Reference:
    """onnxruntime on a decoder, which is a model or its path."""

    def __init__(self, model):
        source = model.SerializeToString() if hasattr(model, "graph") else model
        self.session = onnxruntime.InferenceSession(source)

    def logits(self, tokens):
        """The logits after each of `tokens`."""
        ids = np.asarray(tokens, np.int64)[None]
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        for port in self.session.get_inputs():
            if port.name == "position_ids":
                given[port.name] = np.arange(ids.size)[None]
            elif port.name.startswith("past"):
                given[port.name] = np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        return self.session.run(["logits"], given)[0][0]

    def shortfalls(self, prompt, reply):
        """How far each token of `reply` is below the likeliest, after all those before it."""
        prompt = [token for token in prompt if token >= 0]
        logits = self.logits([*prompt, *reply])[len(prompt) - 1 : -1]
        return logits.max(axis=1) - logits[np.arange(len(reply)), reply]

    def check(self, prompts, replies, stop=None):
        """Asserts that each reply is greedy up to its `stop`, and only that afterwards."""
        for prompt, reply in zip(prompts, replies, strict=True):
            end = [*reply].index(stop) + 1 if stop in [*reply] else len(reply)
            assert self.shortfalls(prompt, reply[:end]).max() < 0.005
            assert (reply[end:] == stop).all()


def prompts(rows, length, seed=0):
    return np.random.default_rng(seed).integers(0, VOCABULARY, (rows, length))
