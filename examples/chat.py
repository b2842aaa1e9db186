"""Chat with a language model on any Vulkan GPU.

    pip install ".[chat]"
    python examples/chat.py [MODEL]

MODEL is a repository on the Hugging Face hub, or a folder, with an ONNX export and its tokenizer. Ctrl-C stops a reply;
at the prompt, it ends the chat, as does the end of the input.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click
import numpy as np

import vkplan

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # or it says that PyTorch is missing, which is not needed
try:
    from huggingface_hub import snapshot_download
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig, TextStreamer
except ImportError as error:
    sys.exit(f'error: {error}; install the extra with `pip install ".[chat]"`')

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
USUAL_FILES = [f"{folder}{name}.onnx" for name in ("model_q4", "model_q4f16", "model") for folder in ("onnx/", "")]
CHUNK = 128  # tokens of a prompt in one run. Most exports give logits for each, so more would cost memory
TOP_K = 40

Message = dict[str, str]


class TooLong(Exception):
    pass


class Decoder:
    """A model whose session keeps the keys and values of every token that it has been fed."""

    def __init__(self, session: vkplan.Session) -> None:
        self.session, self.length = session, 0

    def reset(self) -> None:
        self.session.reset()
        self.length = 0

    def feed(self, tokens: list[int]) -> np.ndarray:
        """The logits of the token that follows."""
        for start in range(0, len(tokens), CHUNK):
            chunk = tokens[start : start + CHUNK]
            end = self.length + len(chunk)
            offered = {
                "input_ids": np.array([chunk]),
                "position_ids": np.arange(self.length, end)[None],
                "attention_mask": np.ones((1, end), np.int64),
                "num_logits_to_keep": np.array(1),
            }
            inputs = {port.name: offered[port.name] for port in self.session.inputs if port.name in offered}
            is_last = start + CHUNK >= len(tokens)
            logits = self.session.run(inputs, on_device=() if is_last else ["logits"])["logits"]
            self.length = end
        return logits[0, -1].astype(np.float32)


class Chat:
    def __init__(self, model: str, decoder: Decoder, context: int, temperature: float, seed: int | None) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.ends = {self.tokenizer.eos_token_id}
        with suppress(OSError):  # not every model has this file
            self.ends.update(np.ravel(GenerationConfig.from_pretrained(model).eos_token_id).tolist())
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


def find_export(model: str, names: list[str]) -> Path:
    for name in names:
        # The pattern takes in the export's external data, whose name starts with its own.
        folder = model if os.path.isdir(model) else snapshot_download(model, allow_patterns=f"{name}*")
        if Path(folder, name).is_file():
            return Path(folder, name)
    raise click.ClickException(f"{model} has none of {', '.join(names)}; name its ONNX file with --file")


def compiled(path: Path, context: int, precision: str, target: str) -> vkplan.Plan:
    note(f"compiling {path.name}")
    dims = {"batch_size": 1, "sequence_length": (1, min(CHUNK, context)), "past_sequence_length": (0, context - 1)}
    return vkplan.compile(path, dims=dims, state="auto", precision=precision, target=target)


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
        if not AutoTokenizer.from_pretrained(model).chat_template:
            raise click.ClickException(f"{model} has no chat template; choose a model that was tuned for chat")
        context = min(context, getattr(AutoConfig.from_pretrained(model), "max_position_embeddings", context))
        path = find_export(model, [file] if file else USUAL_FILES)
        with vkplan.load(compiled(path, context, precision, target)) as session:
            chat = Chat(model, Decoder(session), context, temperature, seed)
            chat.system = [{"role": "system", "content": system}] if system else []
            converse(chat, max_tokens)
    except (vkplan.Error, OSError, ValueError) as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
