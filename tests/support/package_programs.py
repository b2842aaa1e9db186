"""Programs as the users of other packages write them. None knows of vkplan: only the last lines of this file do."""

import os
import pickle
import sys
import wave
from pathlib import Path

import numpy as np

SENTENCES = ["A compiler reads the whole model.", "Cats sleep.", "It can fuse the layers and plan the memory ahead."]


def optimum_features(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    tokenizer, results = AutoTokenizer.from_pretrained(folder), {}
    model = ORTModelForFeatureExtraction.from_pretrained(folder, subfolder="onnx", file_name="model.onnx")
    for model.use_io_binding, count in ((False, 3), (True, 3), (True, 2)):
        tokens = tokenizer(SENTENCES[:count], padding=True, return_tensors="pt")
        results[f"{count} sentences, bound {model.use_io_binding}"] = model(**tokens).last_hidden_state.numpy()
    return results


def optimum_generation(folder):
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    tokenizer, results = AutoTokenizer.from_pretrained(folder), {}
    model = ORTModelForCausalLM.from_pretrained(folder, file_name="model.onnx")
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    for model.use_io_binding in (False, True):
        tokens = model.generate(**prompt, max_new_tokens=10, do_sample=False)
        results[f"bound {model.use_io_binding}"] = tokenizer.decode(tokens[0])
    return results


def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(folder, backend="onnx", model_kwargs={"file_name": "onnx/model.onnx"})
    return {"embeddings": model.encode(SENTENCES, batch_size=2)}


def fastembed(folder):
    from fastembed import TextEmbedding

    (Path.cwd() / "minilm").is_dir() or _flat_copy(Path(folder), Path.cwd() / "minilm")
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", cache_dir="cache", specific_model_path="minilm")
    return {
        "here": np.array(list(model.embed(SENTENCES))),
        "in workers": np.array(list(model.embed(SENTENCES * 2, batch_size=2, parallel=2))),
    }


def _flat_copy(source, target):
    """fastembed's own repository of this model has the same files, all in one folder."""
    target.mkdir()
    for file in (*source.glob("*.json"), source / "onnx/model.onnx"):
        (target / file.name).symlink_to(file.resolve())


def onnx_asr(folder, speech):
    import onnx_asr

    return {"text": onnx_asr.load_model("whisper", folder).recognize(speech, language="en")}


def insightface(folder):
    from insightface.app import FaceAnalysis
    from insightface.data import get_image

    analysis = FaceAnalysis(folder, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    analysis.prepare(ctx_id=-1, det_size=(256, 256))
    faces = analysis.get(picture := get_image("t1"), max_num=3)
    results = {key: np.array([face[key] for face in faces]) for key in faces[0]}
    copy = pickle.loads(pickle.dumps(analysis.models["recognition"]))
    return results | {"from a pickle": copy.get(picture, faces[0])}


def rembg(model):
    import rembg
    from insightface.data import get_image

    os.environ["U2NET_HOME"] = str(Path(model).parent)
    session = rembg.new_session("u2net_custom", model_path=model)
    return {"alpha": rembg.remove(np.ascontiguousarray(get_image("t1")[..., ::-1]), session=session)[..., 3]}


def magika():
    from magika import Magika

    files = [
        Path(os.__file__).read_bytes(),
        b"#include <stdio.h>\n" + b'int main(void) { puts("hi"); return 0; }\n' * 9,
    ]
    model = Magika()
    results = [model.identify_bytes(file) for file in files]
    return {
        "labels": [str(each.output.label) for each in results],
        "scores": np.array([each.score for each in results]),
    }


def piper(model, configuration):
    from piper import PiperVoice, SynthesisConfig

    voice, calm = PiperVoice.load(model, configuration), SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return {
        "audio": np.concatenate(
            [each.audio_float_array for each in voice.synthesize("Cats sleep. Dogs run far.", calm)]
        )
    }


def rapidocr(page):
    from rapidocr import RapidOCR

    result = RapidOCR(params={"Det.limit_side_len": 96})(page)
    return {"text": list(result.txts), "scores": np.array(result.scores), "boxes": result.boxes}


def faster_whisper_vad(speech):
    from faster_whisper.audio import decode_audio
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    audio = np.pad(decode_audio(speech), 16000)
    return {"spans": get_speech_timestamps(audio), "odds": get_vad_model()(audio[: len(audio) // 512 * 512])}


def silero_vad(speech):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    with wave.open(speech) as file:
        samples, rate = np.frombuffer(file.readframes(-1), np.int16) / 32768, file.getframerate()
    audio = np.pad(np.interp(np.arange(0, len(samples), rate / 16000), np.arange(len(samples)), samples), 16000)
    audio, model = torch.from_numpy(audio).float(), load_silero_vad(onnx=True)
    return {"spans": get_speech_timestamps(audio, model), "odds": model.audio_forward(audio, 16000).numpy()}


if __name__ == "__main__":
    destination, precision, program, *arguments = sys.argv[1:]
    if precision:
        import vkplan

        vkplan.patch_onnxruntime(precision=precision)
    Path(destination).write_bytes(pickle.dumps(globals()[program](*arguments)))
