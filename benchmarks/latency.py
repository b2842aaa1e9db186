"""The fixed cost of a run: the time, from Python, of a plan with one small dispatch."""

import sys
from pathlib import Path

import click
import numpy as np
import onnx.parser

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from harness import record, timings_ms

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
latency (float[256] x) => (float[256] y) { y = Relu(x) }
"""


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("-s", "--seconds", default=1.0, help="The length of the timing, and of its warm-up.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/latency.jsonl", help="Appended to.")
def main(seconds: float, output: Path) -> None:
    inputs = {"x": np.linspace(-1, 1, 256, dtype=np.float32)}
    with vkplan.load(vkplan.compile(onnx.parser.parse_model(MODEL))) as session:
        np.testing.assert_array_equal(session.run(inputs)["y"], np.maximum(inputs["x"], 0))
        times = timings_ms(lambda: session.run(inputs), seconds)
    median, slow = (1e3 * np.percentile(times, [50, 99])).round(1).tolist()
    record(output, {"median_us": median, "p99_us": slow, "runs": len(times)})


if __name__ == "__main__":
    main()
