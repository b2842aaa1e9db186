"""Tokens a second of Llama-style decoders, beside llama.cpp's Vulkan back end on the same GPU.

Both engines run one sequence, bring the last token's logits to the host at each step, and sample nothing. `prompt`
takes 512 tokens at once, `decode` makes 64 from an empty cache, and `decode_deep` makes 32 after 4,096. Each figure is
the best of its repeats, the first of which raise the GPU's clock.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import Row, answers_of_onnxruntime, choice_of, gpu_facts, in_new_process, record, relative_error
from llamas import COMPILE_OPTIONS, DEPTH, PROMPT, WORKLOADS, cache_names, model_file, shape_of

ERROR_BAR = 2e-2
CHECKED_STEPS = (32, 1, 1)  # a prompt and then single tokens, so that both regimes and the cache count


class Trial(NamedTuple):
    depth: int  # tokens in the cache before the clock starts
    tokens: int  # in each step
    steps: int


TRIALS = {"prompt": Trial(0, PROMPT, 1), "decode": Trial(0, 1, 64), "decode_deep": Trial(DEPTH, 1, 32)}


def inputs_for(start: int, end: int) -> dict[str, np.ndarray]:
    return {"input_ids": np.arange(start, end, dtype=np.int64)[None] % 251, "attention_mask": np.ones((1, end), "i8")}


def feed(session: vkplan.Session, start: int, steps: list[int]) -> np.ndarray:
    """The logits after the last step."""
    for tokens in steps:
        logits = session.run(inputs_for(start, start + tokens))["logits"]
        start += tokens
    return logits


def rate(session: vkplan.Session, trial: Trial) -> float:
    session.reset()
    if trial.depth:
        feed(session, 0, [PROMPT] * (trial.depth // PROMPT))
    start = time.perf_counter()
    logits = feed(session, trial.depth, [trial.tokens] * trial.steps)
    seconds = time.perf_counter() - start
    if not np.isfinite(logits).all():
        raise ArithmeticError("the logits are not finite")
    return trial.tokens * trial.steps / seconds


def error_of(session: vkplan.Session, workload: str) -> float:
    """Against onnxruntime, which is given all the tokens at once."""
    shape = shape_of(workload)
    empty = np.zeros((1, shape.key_heads, 0, shape.head), np.float16)
    cache = dict.fromkeys(cache_names("past_key_values", *range(shape.layers)), empty)
    expected = answers_of_onnxruntime(model_file(workload), inputs_for(0, sum(CHECKED_STEPS)) | cache)[0]
    session.reset()
    return relative_error(feed(session, 0, list(CHECKED_STEPS)).astype(float), expected.astype(float))


def time_vkplan(workload: str, trials: list[str], repeats: int) -> Row:
    with vkplan.load(vkplan.compile(model_file(workload), **COMPILE_OPTIONS)) as session:
        if not (error := error_of(session, workload)) <= ERROR_BAR:
            raise ArithmeticError(f"the logits differ from onnxruntime's by {error}")
        rates = {name: round(max(rate(session, TRIALS[name]) for _ in range(repeats)), 1) for name in trials}
        return rates | {"error": error, "device": session.target.name}


def time_llama_cpp(workload: str, trials: list[str], repeats: int) -> Row:
    row: Row = {}
    for name in trials:
        depth, tokens, steps = TRIALS[name]
        prompt, generated = (tokens, 0) if tokens > 1 else (0, steps)
        flags = {"-m": model_file(workload, ".gguf"), "-ngl": 999, "-fa": 1, "-r": repeats, "-o": "json"}
        flags |= {"-d": depth, "-p": prompt, "-n": generated}
        command = ["llama-bench", *(str(word) for pair in flags.items() for word in pair)]
        (result,) = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if "Vulkan" not in result["backends"] or not result["gpu_info"]:
            raise RuntimeError("llama-bench found no GPU through Vulkan")
        row |= {name: round(max(result["samples_ts"]), 1), "device": result["gpu_info"]}
    return row


ENGINES = {"vkplan": time_vkplan, "llama.cpp": time_llama_cpp}
USUAL = ("135m-q4", "1b-q4", "1b-f16", "8b-q4")


def table(rows: list[Row], trials: list[str]) -> str:
    results = {(row["workload"], row["engine"]): row for row in rows}

    def cell(workload: str, trial: str) -> str:
        ours, theirs = rates = [results.get((workload, engine), {}).get(trial) for engine in ENGINES]
        ratio = f" = {ours / theirs:.2f}×" if ours and theirs else ""
        return " / ".join(f"{each:,.0f}" if each else "none" for each in rates) + ratio

    lines = [[" / ".join(ENGINES), *trials], ["---"] * (1 + len(trials))]
    lines += [[name, *(cell(name, trial) for trial in trials)] for name in dict.fromkeys(name for name, _ in results)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-w", "--workloads", **choice_of({"usual": USUAL, "all": WORKLOADS}))
@click.option("-e", "--engines", **choice_of({"all": tuple(ENGINES)}))
@click.option("-t", "--trials", **choice_of({"all": tuple(TRIALS)}))
@click.option("-r", "--repeats", type=click.IntRange(1), default=20)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/language_models.jsonl")
def main(workloads: list[str], engines: list[str], trials: list[str], repeats: int, output: Path) -> None:
    rows = []
    for workload in workloads:
        for engine in engines:
            try:
                result = in_new_process(ENGINES[engine], workload, trials, repeats)
            except Exception as error:  # the others are still worth measuring
                result = {"failed": f"{type(error).__name__}: {error}"}
            rows.append({"workload": workload, "engine": engine} | result | gpu_facts())
            record(output, rows[-1])
    print(table(rows, trials))


if __name__ == "__main__":
    main()
