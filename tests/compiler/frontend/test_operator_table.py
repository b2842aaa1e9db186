import runpy
from pathlib import Path

import onnx
import pytest

SCRIPT = Path(__file__).parents[3] / "docs" / "operator_table.py"


def test_the_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    written = script["PAGE"].read_text(encoding="utf-8")
    if f"with onnx {onnx.__version__.rpartition('.')[0]}." not in written:
        pytest.skip("the page lists the operators of another release of onnx")
    assert written == script["page"](), "run python docs/operator_table.py"
