"""Small language models in the forms that exporters write, and onnxruntime with their caches fed back."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from support.oracle import reference

VOCABULARY, HEADS, KEY_HEADS, HEAD, POSITIONS = 24, 2, 1, 16, 320
WIDTH = HEADS * HEAD
PAST, NEW, TOTAL = "past_sequence_length", "sequence_length", "total_sequence_length"


class Writer:
    def __init__(self):
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def __call__(self, kind, *inputs, outputs=None, domain="", **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = outputs or [f"t{len(self.nodes)}"]
        self.nodes.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs[0]

    def constant(self, array):
        self.weights.append(onnx.numpy_helper.from_array(np.asarray(array), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape):
        return (self.rng.standard_normal(shape) / shape[0] ** 0.5).astype(np.float32)

    def model(self, inputs, outputs):
        graph = helper.make_graph(self.nodes, "decoder", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def declared(name, *shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def _heads(op, x, count):
    return op("Transpose", op("Reshape", x, [0, 0, count, HEAD]), perm=[0, 2, 1, 3])


def _grouped(op, q, k, v, past, present, lengths):
    angles = np.outer(np.arange(POSITIONS), np.linspace(1, 0.01, HEAD // 2)).astype(np.float32)
    return op(
        "GroupQueryAttention", q, k, v, *past, *lengths, np.cos(angles), np.sin(angles),
        outputs=[f"{q}.mixed", *present], domain="com.microsoft", num_heads=HEADS, kv_num_heads=KEY_HEADS, do_rotary=1,
    )  # fmt: skip


def _standard(op, q, k, v, past, present, mask):
    outputs = [f"{q}.mixed", *present]
    return op("Attention", q, k, v, mask, *past, outputs=outputs, q_num_heads=HEADS, kv_num_heads=KEY_HEADS)


def _spelt_out(op, q, k, v, past, present, mask):
    k, v = (
        op("Concat", old, _heads(op, new, KEY_HEADS), axis=-2, outputs=[name])
        for old, new, name in zip(past, (k, v), present, strict=True)
    )
    scores = op("MatMul", _heads(op, q, HEADS), op("Transpose", k, perm=[0, 1, 3, 2]))
    shares = op("Softmax", op("Where", mask, op("Mul", scores, np.float32(HEAD**-0.5)), np.float32(-1e4)))
    return op("Reshape", op("Transpose", op("MatMul", shares, v), perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def _lengths(op):
    last = op("Sub", op("ReduceSum", "attention_mask", [1], keepdims=0), 1)
    return [op("Cast", each, to=TensorProto.INT32) for each in (last, op("Gather", op("Shape", "attention_mask"), 1))]


def _causal_mask(op):
    """As transformers does, it cuts the caller's mask to the cache's length, which hides one that is too long."""
    past, new = op("Gather", op("Shape", "past_key_values.0.key"), 2), op("Gather", op("Shape", "input_ids"), 1)
    total = op("Add", past, new)
    causal = op("LessOrEqual", op("Range", 0, total, 1), op("Unsqueeze", op("Range", past, total, 1), [1]))
    given = op("Slice", "attention_mask", [0], op("Unsqueeze", total, [0]), [1])
    return op("And", causal, op("Cast", op("Unsqueeze", given, [1, 2]), to=TensorProto.BOOL))


FORMS = {"grouped": (_grouped, _lengths), "standard": (_standard, _causal_mask), "concat": (_spelt_out, _causal_mask)}


def decoder(form, layers=2, total=TOTAL):
    op, (attend, prepare) = Writer(), FORMS[form]
    inputs = [declared("input_ids", "batch", NEW, kind=TensorProto.INT64)]
    inputs.append(declared("attention_mask", "batch", total, kind=TensorProto.INT64))
    outputs = [declared("logits", "batch", NEW, VOCABULARY)]
    x, prepared = op("Gather", op.normal(VOCABULARY, WIDTH) * 4, "input_ids"), prepare(op)
    for layer in range(layers):
        past, present = (
            [f"{stem}.{layer}.{kind}" for kind in ("key", "value")] for stem in ("past_key_values", "present")
        )
        inputs += [declared(name, "batch", KEY_HEADS, PAST, HEAD) for name in past]
        outputs += [declared(name, "batch", KEY_HEADS, total, HEAD) for name in present]
        q, k, v = (op("MatMul", x, op.normal(WIDTH, heads * HEAD)) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        x = op("Add", x, op("MatMul", attend(op, q, k, v, past, present, prepared), op.normal(WIDTH, WIDTH)))
    op("MatMul", x, op.normal(WIDTH, VOCABULARY), outputs=["logits"])
    return op.model(inputs, outputs)


def tokens(count, total, batch=1, seed=0):
    ids = np.random.default_rng([seed, total]).integers(VOCABULARY, size=(batch, count))
    return {"input_ids": ids, "attention_mask": np.ones((batch, total), np.int64)}


class FedBack:
    """onnxruntime, with each present fed back as its past."""

    def __init__(self, model, state, pairs=None):
        self.model, self.state = model, state
        self.pairs = pairs or {name: name.replace("past_key_values", "present") for name in state}

    @staticmethod
    def of_decoder(model, batch=1, rows=0):
        names = [each.name for each in model.graph.input if each.name.startswith("past")]
        return FedBack(model, {name: np.zeros((batch, KEY_HEADS, rows, HEAD), np.float32) for name in names})

    def run(self, inputs):
        outputs = reference(self.model, inputs | self.state)
        self.state = {past: outputs.pop(present) for past, present in self.pairs.items()}
        return outputs
