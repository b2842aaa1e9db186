"""examples/chat.py, with a tiny seeded model whose tokens are letters."""

import importlib.util
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import vkplan
from support.decoders import HEAD, VOCABULARY, FedBack, decoder
from support.environment import unavailable

ROLES = ["<system>", "<user>", "<assistant>"]
END, CONTEXT = "<end>", 200
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}<assistant>"
WORDS = [*ROLES, *"abcdefghijklmnopqrstuvwxyz"][: VOCABULARY - 1]
WORDS.insert(END_ID := 14, END)  # a token that this model tends to reach


@pytest.fixture(scope="module")
def example():
    if not all(map(importlib.util.find_spec, ("transformers", "jinja2"))):
        unavailable("the extra `chat` is not installed")
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/chat.py")))


@pytest.fixture(scope="module")
def folder(example, tmp_path_factory):
    from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    folder, model = tmp_path_factory.mktemp("chat"), decoder("concat", layers=1)
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_param = "batch_size"
        if port.name.startswith(("past", "present")):  # as onnxruntime-genai leaves it
            port.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    (folder / "onnx").mkdir()
    onnx.save(model, folder / "onnx/model.onnx")
    letters = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "a"))
    letters.pre_tokenizer, letters.decoder = pre_tokenizers.Split(Regex("."), "isolated"), decoders.Fuse()
    letters.add_tokens(ROLES)
    PreTrainedTokenizerFast(tokenizer_object=letters, eos_token=END, chat_template=TEMPLATE).save_pretrained(folder)
    settings = {"context_length": CONTEXT, "decoder": {"head_size": HEAD}}
    (folder / "genai_config.json").write_text(json.dumps({"model": settings}))
    return folder


@pytest.fixture(scope="module")
def session(example, folder):
    with vkplan.load(example.Export(folder / "onnx/model.onnx", folder).compile(CONTEXT, "fp32", "auto")) as session:
        yield session


@pytest.fixture
def chat(example, folder, session):
    """Its `fed` is the number of tokens in each run."""

    def run(inputs, **options):
        chat.fed.append(inputs["input_ids"].size)
        return session.run(inputs, **options)

    counting = SimpleNamespace(run=run, reset=session.reset, inputs=session.inputs)
    chat = example.Chat(
        example.Export(folder / "onnx/model.onnx", folder), example.Decoder(counting), CONTEXT, temperature=0, seed=0
    )
    chat.fed = []
    return chat


def expected_reply(chat, messages, most):
    """onnxruntime's, from an empty cache."""
    tokens = chat.encode(chat.tokenizer.apply_chat_template(messages, tokenize=False))
    model, new, reply = FedBack.of_decoder(decoder("concat", layers=1)), tokens, []
    while len(reply) < most and (length := len(tokens + reply)) < CONTEXT:
        logits = model.run({"input_ids": np.array([new]), "attention_mask": np.ones((1, length), np.int64)})["logits"]
        if (new := [int(logits[0, -1].argmax())]) == [END_ID]:
            break
        reply += new
    return "".join(WORDS[token] for token in reply)


def check_answer(chat, question, most=6):
    chat.fed.clear()
    chat.answer(question, most)
    assert chat.turns[-1]["content"] == expected_reply(chat, chat.turns[:-1], most)
    return chat.turns[-1]["content"]


def test_a_long_prompt_goes_in_chunks_and_is_not_fed_again(chat):
    assert check_answer(chat, "abc" * 50)
    assert chat.fed[:3] == [128, 25, 1]
    assert check_answer(chat, "head")
    assert chat.fed[0] == len(["<end>", "<user>", *"head", "<end>", "<assistant>"])


def test_a_reply_stops_at_the_end_of_the_turn(chat, capsys):
    replies = [check_answer(chat, question, most=12) for question in ("a", "fig", "bad", "look", "hi")]
    assert min(map(len, replies)) < 12
    assert capsys.readouterr().out == "".join(f"{reply}\n" for reply in replies)


def test_a_full_context_forgets_the_oldest_turns(example, chat, capsys):
    for question in ("a" * 80, "b" * 80, "c" * 80):
        check_answer(chat, question)
    assert [turn["content"][0] for turn in chat.turns[::2]] == ["b", "c"]
    assert "first 2 messages are forgotten" in capsys.readouterr().err
    with pytest.raises(example.TooLong, match="--context"):
        chat.answer("d" * CONTEXT, 6)
    assert len(chat.turns) == 4
    check_answer(chat, "c" * (CONTEXT - 5))
    assert capsys.readouterr().err.endswith("; the context is full]\n")


def test_the_chat_goes_on_after_an_interrupt(chat, monkeypatch, capsys):
    def run_and_interrupt(*arguments, run=chat.decoder.session.run, **options):
        run(*arguments, **options)
        raise KeyboardInterrupt

    check_answer(chat, "abc")
    with monkeypatch.context() as patch:
        patch.setattr(chat.decoder.session, "run", run_and_interrupt)
        chat.answer("fig", 6)
    assert "interrupted" in capsys.readouterr().err
    assert check_answer(chat, "head")


def test_an_export_that_takes_only_single_tokens_after_its_prompt_is_fed_so(chat):
    def refusing(inputs, run=chat.decoder.session.run, **options):
        if 1 < inputs["input_ids"].size < inputs["attention_mask"].size:
            raise vkplan.InputError("cannot broadcast")
        return run(inputs, **options)

    chat.decoder.session.run = refusing
    check_answer(chat, "abc")
    assert chat.fed[0] == 6
    assert check_answer(chat, "head")


def test_sampling_follows_the_temperature(chat):
    chat.temperature = 2
    drawn = [chat.sample(2 * np.log(np.float32([0.7, 0.2, 0.1]))) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(drawn) / 2000, [0.7, 0.2, 0.1], atol=0.03)


def test_the_command_chats_until_its_input_ends(example, folder, chat):
    options = ["--temperature", "0", "--max-tokens", "6", "--system", "ok", "--precision", "fp32"]
    result = CliRunner().invoke(example.main, [str(folder), *options], input="abc\n\n")
    reply = expected_reply(chat, [{"role": "system", "content": "ok"}, {"role": "user", "content": "abc"}], 6)
    assert (result.exit_code, result.stdout) == (0, f"> {reply}\n> > \n")
    assert "tokens/s" in result.stderr
    result = CliRunner().invoke(example.main, [str(folder), "--file", "other.onnx"])
    assert (result.exit_code, "has none of other.onnx" in result.stderr) == (1, True)
