"""Llama-style decoders with seeded weights: as ONNX in onnxruntime-genai's form, and as GGUF for llama.cpp.

A workload's name is a size and a form. `f16` has fp16 matrices. `q4` has blocks of 32 four-bit weights with an fp16
scale, which is MatMulNBits in ONNX and Q4_0 in GGUF. The table of tokens is fp16 in both forms.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from generated import Writer
from harness import model_path
from onnx import TensorProto, helper

POSITIONS, BLOCK, EPSILON, ROTATION_BASE = 8192, 32, 1e-5, 1e4
PROMPT, DEPTH = 512, 4096
COMPILE_OPTIONS: dict[str, Any] = {
    "dims": {"batch_size": 1, "sequence_length": (1, PROMPT), "past_sequence_length": (0, DEPTH + PROMPT - 1)},
    "precision": "fp16",
    "state": "auto",
}
CONTRIB = {"domain": "com.microsoft"}


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def head(self) -> int:
        return self.width // self.heads

    def matrices(self) -> Iterator[tuple[str, int, int]]:
        """GGUF's name for each, with its rows and columns there: a row for each output."""
        yield "output", self.vocabulary, self.width
        keys = self.key_heads * self.head
        rows = {"attn_q": self.width, "attn_k": keys, "attn_v": keys, "attn_output": self.width}
        rows |= {"ffn_gate": self.hidden, "ffn_up": self.hidden}
        for layer in range(self.layers):
            yield from ((f"blk.{layer}.{kind}", count, self.width) for kind, count in rows.items())
            yield f"blk.{layer}.ffn_down", self.width, self.hidden


SHAPES = {
    "tiny": Shape(layers=2, width=128, hidden=256, heads=2, key_heads=1, vocabulary=256),
    "135m": Shape(layers=30, width=576, hidden=1536, heads=9, key_heads=3, vocabulary=49152),  # SmolLM2's
    "1b": Shape(layers=16, width=2048, hidden=8192, heads=32, key_heads=8, vocabulary=128256),  # Llama 3.2's
    "8b": Shape(layers=32, width=4096, hidden=14336, heads=32, key_heads=8, vocabulary=128256),  # Llama 3.1's
}
WORKLOADS = tuple(f"{size}-{form}" for size in SHAPES for form in ("q4", "f16"))


def shape_of(workload: str) -> Shape:
    return SHAPES[workload.partition("-")[0]]


def model_file(workload: str, suffix: str = ".onnx") -> Path:
    """Written if it is not on disk yet. GGUF needs the package `gguf`."""
    path = model_path(f"llama-{workload}").with_suffix(suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write = {".onnx": _write_onnx, ".gguf": _write_gguf}[suffix]
        write(shape_of(workload), workload.endswith("q4"), partial := path.with_suffix(f"{suffix}.partial"))
        partial.replace(path)
    return path


def _halves(rng: np.random.Generator, rows: int, columns: int, deviation: float) -> np.ndarray:
    levels = np.linspace(-1, 1, 256) * 3**0.5 * deviation
    return levels.astype(np.float16)[rng.integers(256, size=(rows, columns), dtype=np.uint8)]


def _blocks(rng: np.random.Generator, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's bytes and scale. The scales have either sign, since codes from -8 to 7 do not average zero."""
    codes = np.frombuffer(rng.bytes(rows * columns // 2), np.uint8).reshape(rows, -1, BLOCK // 2)
    return codes, _halves(rng, rows, columns // BLOCK, columns**-0.5 / 4.6)


class _Decoder(Writer):
    def __init__(self, shape: Shape, quantised: bool, external: BinaryIO) -> None:
        super().__init__(external)
        self.shape, self.quantised = shape, quantised
        self.sizes = {name: (rows, columns) for name, rows, columns in shape.matrices()}
        angles = np.arange(POSITIONS)[:, None] * ROTATION_BASE ** (np.arange(0, shape.head, 2) / -shape.head)
        self.rotation = [self.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin)]
        last = self.add("Sub", self.add("ReduceSum", "attention_mask", [1]), 1)
        total = self.add("Gather", self.add("Shape", "attention_mask"), 1)
        self.lengths = [self.add("Cast", each, to=TensorProto.INT32) for each in (last, total)]

    def gains(self) -> np.ndarray:
        return 1 + _halves(self.rng, 1, self.shape.width, 0.1)[0]

    def project(self, x: str, name: str) -> str:
        rows, columns = self.sizes[name]
        if not self.quantised:
            return self.add("MatMul", x, _halves(self.rng, columns, rows, columns**-0.5))
        codes, scales = _blocks(self.rng, rows, columns)
        return self.add("MatMulNBits", x, codes, scales, K=columns, N=rows, bits=4, block_size=BLOCK, **CONTRIB)

    def join(self, stream: str, update: str) -> tuple[str, str]:
        """The residual stream with the update added, and that normalised."""
        outputs = [f"{update}.normal", "", "", f"{update}.stream"]
        operands = stream, update, self.gains()
        self.add_named(outputs, "SkipSimplifiedLayerNormalization", *operands, epsilon=EPSILON, **CONTRIB)
        return outputs[3], outputs[0]

    def layer(self, number: int, stream: str, x: str) -> tuple[str, str]:
        block, heads = f"blk.{number}", {"num_heads": self.shape.heads, "kv_num_heads": self.shape.key_heads}
        operands = [self.project(x, f"{block}.attn_{part}") for part in "qkv"]
        operands += [*cache_names("past_key_values", number), *self.lengths, *self.rotation]
        outputs = [f"{block}.attended", *cache_names("present", number)]
        attended = self.add_named(outputs, "GroupQueryAttention", *operands, do_rotary=1, **heads, **CONTRIB)
        stream, x = self.join(stream, self.project(attended, f"{block}.attn_output"))
        gate, up = (self.project(x, f"{block}.ffn_{part}") for part in ("gate", "up"))
        hidden = self.add("Mul", self.add("Mul", gate, self.add("Sigmoid", gate)), up)
        return self.join(stream, self.project(hidden, f"{block}.ffn_down"))


def cache_names(stem: str, *layers: int) -> list[str]:
    return [f"{stem}.{layer}.{kind}" for layer in layers for kind in ("key", "value")]


def _write_onnx(shape: Shape, quantised: bool, path: Path) -> None:
    """It gives the logits of the last token alone, as llama-bench asks of its model."""
    with path.with_name("model.onnx_data").open("wb") as external:
        net = _Decoder(shape, quantised, external)
        stream = net.add("Gather", _halves(net.rng, shape.vocabulary, shape.width, 1), "input_ids")
        x = net.add("SimplifiedLayerNormalization", stream, net.gains(), axis=-1, epsilon=EPSILON)
        for number in range(shape.layers):
            stream, x = net.layer(number, stream, x)
        net.project(net.add("Slice", x, [-1], [POSITIONS], [1]), "output")
        net.nodes[-1].output[0] = "logits"

    def port(name: str, *sizes: int | str, kind: int = TensorProto.FLOAT16) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, kind, ["batch_size", *sizes])

    def cache(stem: str, length: str) -> list[onnx.ValueInfoProto]:
        return [port(name, shape.key_heads, length, shape.head) for name in cache_names(stem, *range(shape.layers))]

    inputs = [port("input_ids", "sequence_length", kind=TensorProto.INT64)]
    inputs += [port("attention_mask", "total_sequence_length", kind=TensorProto.INT64)]
    inputs += cache("past_key_values", "past_sequence_length")
    outputs = [port("logits", 1, shape.vocabulary), *cache("present", "total_sequence_length")]
    graph = helper.make_graph(net.nodes, "llama", inputs, outputs, net.constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB["domain"], 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def _write_gguf(shape: Shape, quantised: bool, path: Path) -> None:
    """The same shapes and bits a weight, though not the same values, which do not change llama.cpp's time."""
    import gguf

    rng, file = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    counts = {"context_length": POSITIONS, "block_count": shape.layers, "vocab_size": shape.vocabulary}
    counts |= {"embedding_length": shape.width, "feed_forward_length": shape.hidden, "rope.dimension_count": shape.head}
    counts |= {"attention.head_count": shape.heads, "attention.head_count_kv": shape.key_heads}
    for key, count in counts.items():
        file.add_uint32(f"llama.{key}", count)
    file.add_layer_norm_rms_eps(EPSILON)
    file.add_tokenizer_model("none")
    file.add_tensor("token_embd.weight", _halves(rng, shape.vocabulary, shape.width, 1))
    for norm in ("output", *(f"blk.{layer}.{part}" for layer in range(shape.layers) for part in ("attn", "ffn"))):
        file.add_tensor(f"{norm}_norm.weight", np.ones(shape.width, np.float32))
    for name, rows, columns in shape.matrices():
        if quantised:
            codes, scales = _blocks(rng, rows, columns)
            data = np.concatenate([scales[..., None].view(np.uint8), codes], axis=-1).reshape(rows, -1)
            file.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
        else:
            file.add_tensor(f"{name}.weight", _halves(rng, rows, columns, columns**-0.5))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
