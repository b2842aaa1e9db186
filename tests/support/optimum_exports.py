"""Real language models as optimum exports them, and as onnxruntime's quantisers then rewrite them.

An export needs PyTorch and `optimum-onnx`, and is made once, in a process of its own, into the tests' cache. Those
packages may be in another environment, whose interpreter VKPLAN_TEST_EXPORTER names.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def exported(name):
    """The folder of one of `EXPORTS`, with the model's configuration and tokenizer."""
    import pytest

    from support.third_party import CACHE

    folder, python = CACHE / name, os.environ.get("VKPLAN_TEST_EXPORTER", sys.executable)
    if not folder.exists():
        if subprocess.run([python, "-c", "import optimum.exporters.onnx"], capture_output=True).returncode:
            pytest.skip("optimum-onnx is not installed")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            subprocess.run([python, "-P", __file__, name, draft := Path(scratch, name)], check=True)
            draft.rename(folder)
    return folder


def smollm2(folder):
    """model.onnx, model_int8.onnx and model_q4.onnx, named as on the hub."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    _export("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past", folder)
    quantize_dynamic(folder / "model.onnx", folder / "model_int8.onnx", per_channel=True, weight_type=QuantType.QInt8)
    in_blocks = MatMulNBitsQuantizer(str(folder / "model.onnx"), block_size=32, is_symmetric=True)
    in_blocks.process()
    in_blocks.model.save_model_to_file(str(folder / "model_q4.onnx"))


def whisper(folder):
    """The encoder, and the decoder three times: for the first step, for the later ones, and with both merged."""
    _export("openai/whisper-tiny", "automatic-speech-recognition-with-past", folder)


def _export(repository, task, folder):
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task=task, do_validation=False)


EXPORTS = {"smollm2-135m": smollm2, "whisper-tiny": whisper}

if __name__ == "__main__":
    EXPORTS[sys.argv[1]](Path(sys.argv[2]))
