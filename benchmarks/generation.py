"""distilgpt2's tokens per second: greedy decoding from one ranged plan, with the key-value cache as its state."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import Row, median_ms, model_path, record, relative_error

PROMPT = (464, 1748, 6745, 7052, 319, 3431, 284, 14762, 257)  # "The city council voted on Tuesday to approve a"
TOKENS = 64
RANGES = {"new": (1, 32), "past": (0, 255)}
USUAL = {"new": 1, "past": len(PROMPT) + TOKENS // 2}
CACHE = {f"past.{layer}.{kind}": f"present.{layer}.{kind}" for layer in range(6) for kind in ("key", "value")}

Tensors = dict[str, Any]
Engine = Callable[[Tensors], Tensors]


def on_vkplan(session: vkplan.Session) -> Engine:
    """Like the other engine, it starts with an empty cache."""
    session.reset()
    return session.run


def on_onnxruntime(model: Path) -> Engine:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    cache = dict.fromkeys(CACHE, np.empty((1, 12, 0, 64), np.float32))

    def run(inputs: Tensors) -> Tensors:
        outputs = dict(zip(names, session.run(names, inputs | cache), strict=True))
        cache.update({past: outputs[present] for past, present in CACHE.items()})
        return outputs

    return run


def decode(engine: Engine, forced: Sequence[int] = ()) -> Iterator[np.ndarray]:
    """The logits of each step. The text goes on with the likeliest token, or else with the `forced` ones."""
    tokens = PROMPT
    for step in range(TOKENS):
        outputs = engine({"input_ids": np.array([tokens], np.int64)})
        yield outputs["logits"][0]
        tokens = [forced[step] if forced else outputs["logits"].argmax()]


def measure(model: Path, options: dict[str, Any], seconds: float) -> Row:
    plan = vkplan.compile(model, dims=RANGES, tune_for=USUAL, state="auto", **options)
    plan.save(model.with_name(f"{options['precision']}.vkplan"))
    with vkplan.load(plan) as session:
        logits = np.stack(list(decode(on_vkplan(session))))
        total_ms = median_ms(lambda: sum(1 for _ in decode(on_vkplan(session))), seconds)
    tokens = logits.argmax(1)
    # onnxruntime follows our text, so that one near tie that falls the other way counts once.
    expected = np.stack(list(decode(on_onnxruntime(model), tokens.tolist())))
    return {
        "tokens_per_s": round(1e3 * TOKENS / total_ms, 1),
        "total_ms": total_ms,
        "tokens": TOKENS,
        "same_tokens": int((tokens == expected.argmax(1)).sum()),
        "distinct_tokens": len(set(tokens)),
        "error": relative_error(logits, expected),
    }


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--precision", "precisions", type=click.Choice(["fp32", "fp16"]), multiple=True, default=["fp32", "fp16"])
@click.option("--pretrained", is_flag=True, help="Download the real weights. The default is seeded ones.")
@click.option("--tune", is_flag=True, help="Tune the plan for one new token.")
@click.option("-s", "--seconds", default=1.0, help="The length of each timing, and of its warm-up.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/generation.jsonl", help="Appended to.")
def main(precisions: tuple[str, ...], pretrained: bool, tune: bool, seconds: float, output: Path) -> None:
    name = "distilgpt2-pretrained" if pretrained else "distilgpt2"
    model = model_path(name)
    if not model.exists():
        from decoder import export  # PyTorch is slow to import

        export(model, pretrained)
    for precision in precisions:
        options = {"precision": precision, "tune": tune}
        row = {"workload": name} | measure(model, options, seconds) | options
        record(output, row)
        if precision == "fp32" and row["same_tokens"] < TOKENS:
            raise click.ClickException("in fp32, the tokens differ from onnxruntime's")


if __name__ == "__main__":
    main()
