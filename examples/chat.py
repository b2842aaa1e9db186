"""Chat with a language model on any Vulkan GPU.

    pip install ".[chat]"
    python examples/chat.py [MODEL]

MODEL is a repository on the Hugging Face hub, or a folder, with an ONNX export and its tokenizer. Ctrl-C stops a reply;
at the prompt, it ends the chat, as does the end of the input.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
from google.protobuf.message import DecodeError

import vkplan

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # or it says that PyTorch is missing, which is not needed
try:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError
    from transformers import AutoTokenizer, TextStreamer
except ImportError as error:
    sys.exit(f'error: {error}; install the extra with `pip install ".[chat]"`')

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
USUAL_FILES = [f"{folder}{name}.onnx" for name in ("model_q4", "model_q4f16", "model") for folder in ("onnx/", "")]
CHUNK = 128  # tokens of a prompt in one run. Most exports give logits for each, so more would cost memory
TOP_K = 40

Message = dict[str, str]


class TooLong(Exception):
    pass


@dataclass(frozen=True)
class Export:
    """An ONNX file, and the folder with its tokenizer and its settings."""

    path: Path
    home: Path

    @staticmethod
    def find(model: str, names: list[str]) -> "Export":
        for name in names:
            # The first pattern takes in the external data, whose name starts with the file's own.
            patterns = [f"{name}*", "*.json", "*.jinja", "*.model"]
            top = Path(model if os.path.isdir(model) else snapshot_download(model, allow_patterns=patterns))
            if (path := top / name).is_file():
                return Export(path, path.parent if path.with_name("tokenizer_config.json").exists() else top)
        raise click.ClickException(f"{model} has none of {', '.join(names)}; name its ONNX file with --file")

    @cached_property
    def tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.home)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By the names that transformers gives them. onnxruntime-genai has a file of its own."""
        genai, config, generation = (
            json.loads(file.read_bytes()) if (file := self.home / f"{stem}config.json").exists() else {}
            for stem in ("genai_", "", "generation_")
        )
        model = genai.get("model", {})
        renamed = {"max_position_embeddings": model.get("context_length"), "eos_token_id": model.get("eos_token_id")}
        return renamed | {"head_dim": model.get("decoder", {}).get("head_size")} | config | generation

    def compile(self, context: int, precision: str, target: str) -> vkplan.Plan:
        dims = {"batch_size": 1, "sequence_length": (1, min(CHUNK, context)), "past_sequence_length": (0, context - 1)}
        if size := self.settings["head_dim"]:  # some exports leave it open
            ports = onnx.load(self.path, load_external_data=False).graph.input
            last_axes = (port.type.tensor_type.shape.dim[-1] for port in ports if port.name.startswith("past"))
            dims |= {axis.dim_param: size for axis in last_axes if axis.dim_param}
        return vkplan.compile(self.path, dims=dims, state="auto", precision=precision, target=target)


class Decoder:
    """A model whose session keeps the keys and values of every token that it has been fed."""

    def __init__(self, session: vkplan.Session) -> None:
        self.session, self.length, self.later_chunk = session, 0, CHUNK

    def reset(self) -> None:
        self.session.reset()
        self.length = 0

    def feed(self, tokens: list[int]) -> np.ndarray:
        """The logits of the token that follows."""
        while tokens:
            count = min(len(tokens), self.later_chunk if self.length else CHUNK)
            try:
                logits = self.run(tokens[:count], on_device=["logits"] * (count < len(tokens)))
                tokens = tokens[count:]
            except vkplan.InputError:
                if count == 1 or not self.length:
                    raise
                self.later_chunk = 1  # some exports take several tokens only into an empty cache
        return logits[0, -1].astype(np.float32)

    def run(self, tokens: list[int], on_device: list[str]) -> Any:
        end = self.length + len(tokens)
        offered = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(self.length, end)[None],
            "attention_mask": np.ones((1, end), np.int64),
            "num_logits_to_keep": np.array(1),
        }
        inputs = {port.name: offered[port.name] for port in self.session.inputs if port.name in offered}
        logits = self.session.run(inputs, on_device=on_device)["logits"]
        self.length = end
        return logits


class Chat:
    def __init__(self, export: Export, decoder: Decoder, context: int, temperature: float, seed: int | None) -> None:
        self.tokenizer = export.tokenizer
        self.ends = {self.tokenizer.eos_token_id, *np.ravel(export.settings["eos_token_id"]).tolist()}
        self.decoder, self.context = decoder, context
        self.temperature, self.rng = temperature, np.random.default_rng(seed)
        self.system: list[Message] = []
        self.turns: list[Message] = []
        self.cached = ""  # the text that the decoder has been fed

    def answer(self, question: str, most_tokens: int) -> None:
        prompt = self.ask(question, room=min(most_tokens, self.context // 4))
        # Some templates rewrite earlier turns, and old turns get dropped. Then the cache is of no use.
        if not (self.cached and prompt.startswith(self.cached)):
            self.decoder.reset()
            self.cached = ""
        new, self.cached = self.encode(prompt.removeprefix(self.cached)), ""  # an interrupt leaves it unknown
        if self.decoder.length + len(new) >= self.context:  # a reply may have taken more tokens than its text does
            self.decoder.reset()
            new = self.encode(prompt)
        streamer, reply = TextStreamer(self.tokenizer, skip_special_tokens=True), []
        start = ready = time.perf_counter()
        try:
            logits = self.decoder.feed(new)
            ready = time.perf_counter()
            for token in self.generate(logits, most_tokens):
                reply.append(token)
                streamer.put(np.array([token]))
            self.cached = prompt + self.tokenizer.decode(reply)
            ending = "; the context is full" * (self.decoder.length == self.context)
            ending = ending or "; cut off at --max-tokens" * (len(reply) == most_tokens)
        except KeyboardInterrupt:
            ending = "; interrupted"
        end = time.perf_counter()
        streamer.end()
        self.turns.append({"role": "assistant", "content": self.tokenizer.decode(reply)})
        note(f"prompt: {rate(len(new), ready - start)}; reply: {rate(len(reply), end - ready)}{ending}")

    def ask(self, question: str, room: int) -> str:
        """Add the question, and give the conversation's text, less the oldest turns if they leave a reply no room."""
        turns = [*self.turns, {"role": "user", "content": question}]
        for first in range(0, len(turns), 2):
            messages = self.system + turns[first:]
            prompt: str = self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
            length = len(self.encode(prompt))
            if length + (room if len(turns) > first + 1 else 1) <= self.context:
                if first:
                    note(f"the context is full, so the first {first} messages are forgotten")
                self.turns = turns[first:]
                return prompt
        raise TooLong(f"that takes {length} tokens, and the context has {self.context}; shorten it, or raise --context")

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)  # the template has them

    def generate(self, logits: np.ndarray, most_tokens: int) -> Iterator[int]:
        for _ in range(min(most_tokens, self.context - self.decoder.length)):
            if (token := self.sample(logits)) in self.ends:
                return
            yield token
            logits = self.decoder.feed([token])

    def sample(self, logits: np.ndarray) -> int:
        if np.isnan(logits).any():
            raise vkplan.Error("the model's logits are not numbers; try --precision fp32, or another --file")
        if not self.temperature:
            return int(logits.argmax())
        likeliest = np.argpartition(logits, -min(TOP_K, len(logits)))[-TOP_K:]
        return int(likeliest[np.argmax(logits[likeliest] + self.temperature * self.rng.gumbel(size=len(likeliest)))])


def rate(tokens: int, seconds: float) -> str:
    return f"{tokens} tokens" + (f", {tokens / seconds:,.1f} tokens/s" if tokens and seconds else "")


def note(text: str) -> None:
    click.secho(f"[{text}]", dim=True, err=True)


def converse(chat: Chat, most_tokens: int) -> None:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            if question := input("> ").strip():
                try:
                    chat.answer(question, most_tokens)
                except TooLong as error:
                    note(str(error))
    print()


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("model", default=DEFAULT_MODEL)
@click.option("--file", help="The ONNX file within MODEL. By default a 4-bit one, or else model.onnx.")
@click.option("--system", help="The system prompt, in place of the model's own.")
@click.option("--context", type=click.IntRange(2), default=2048, help="Tokens to remember, if the model can.")
@click.option("--max-tokens", type=click.IntRange(1), default=512, help="The longest reply.")
@click.option("--temperature", type=click.FloatRange(0), default=0.3, help="0 always takes the likeliest token.")
@click.option("--seed", type=click.IntRange(0))
@click.option("--precision", type=click.Choice(["fp16", "fp32"]), default="fp16")
@click.option("--target", default="auto", help="As for vkplan compile.")
def main(
    model: str,
    file: str | None,
    system: str | None,
    context: int,
    max_tokens: int,
    temperature: float,
    seed: int | None,
    precision: str,
    target: str,
) -> None:
    try:
        export = Export.find(model, [file] if file else USUAL_FILES)
        if not export.tokenizer.chat_template:
            raise click.ClickException(f"{model} has no chat template; choose a model that was tuned for chat")
        context = min(context, export.settings["max_position_embeddings"] or context)
        note(f"compiling {export.path.name}")
        with vkplan.load(export.compile(context, precision, target)) as session:
            chat = Chat(export, Decoder(session), context, temperature, seed)
            chat.system = [{"role": "system", "content": system}] if system else []
            converse(chat, max_tokens)
    except HFValidationError as error:
        raise click.ClickException(f"{model} is neither a folder nor the name of a repository") from error
    except (vkplan.Error, OSError, ValueError, DecodeError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
