"""The options that several commands share."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from vkplan.cli import parsing
from vkplan.cli.files.arrays import read_array, read_arrays
from vkplan.cli.files.images import ImageOptions
from vkplan.cli.parsing import Parsed, named
from vkplan.request.targets import PRESET_NAMES
from vkplan.runtime.format.errors import InputError

Command = Callable[..., Any]


def _path(text: str) -> Path:
    if not text or "\0" in text:
        raise ValueError(text)
    return Path(text)


PATH = Parsed(_path, "folder/file")


def _by_name(flag: str, name: str, parse: Callable[[str], Any], metavar: str, example: str, help: str) -> Command:
    kind = Parsed(parse, example)
    text = f"{help}, as in {example}."
    return click.option(
        flag, name, type=kind, metavar=metavar, multiple=True, callback=parsing.to_dictionary, help=text
    )


def _choice(flag: str, *choices: str, help: str) -> Command:
    return click.option(flag, type=click.Choice(choices), default=choices[0], show_default=True, help=help)


def _gathered(keyword: str, gather: Callable[..., Any], names: list[str], options: list[Command]) -> Command:
    """A decorator that adds the options, and hands the command what `gather` makes of them under one keyword."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**values: Any) -> Any:
            gathered = gather(**{name: values.pop(name) for name in names})
            return command(**values, **{keyword: gathered})

        decorated: Command = gathering
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _sample(files: Sequence[tuple[str | None, Path]]) -> Any:
    """Arrays by name, or one that has none."""
    arrays: dict[str, Any] = {}
    for given, path in files:
        for name, array in (read_arrays(path) if given is None else {given: read_array(path, given)}).items():
            if not name and len(files) > 1:
                raise InputError(f"say which input '{path}' is for, as in --sample NAME={path}")
            if arrays.setdefault(name, array) is not array:
                raise InputError(f"the sample's input '{name}' is given twice")
    return arrays.get("", arrays)


def _compile_keywords(
    *, constants: dict[str, Any], elempack: str, state: Any, target: Any, sample: Any, strip: bool, **others: Any
) -> dict[str, Any]:
    pinned = {name: read_array(value, name) if isinstance(value, Path) else value for name, value in constants.items()}
    others |= {"state": state} if state else {}
    others |= {"sample": _sample(sample)} if sample else {}
    others |= {"strip": True} if strip else {}
    others["target"] = target[0] if len(target) == 1 else list(target)
    return {**others, "constants": pinned, "elempack": elempack if elempack == "auto" else int(elempack)}


_COMPILE = {
    "shapes": _by_name(
        "--shape", "shapes", named(parsing.shape), "INPUT=SIZES", "x=1,3,32:1280:32,640", "Sizes or MIN:MAX[:MULTIPLE]"
    ),
    "dims": _by_name("--dim", "dims", named(parsing.extent), "NAME=SIZE", "seq=1:512", "A dimension's size or range"),
    "constants": _by_name(
        "--const", "constants", parsing.constant, "INPUT=VALUE", "sr=16000, s=0,1,0 or w=w.npy", "Pin an input"
    ),
    "state": click.option(
        "--state",
        multiple=True,
        metavar="auto|INPUT=OUTPUT",
        callback=parsing.state,
        help="Keep an output in the session as the next run's input; auto pairs past with present.",
    ),
    "precision": _choice("--precision", "fp32", "fp16", help="fp16 stores halves and uses tensor cores."),
    "keep_fp32": click.option("--keep-fp32", multiple=True, metavar="NODE", help="A node that fp16 must leave alone."),
    "target": click.option(
        "--target",
        multiple=True,
        default=["auto"],
        show_default=True,
        help=f"auto, a preset ({PRESET_NAMES}), or a file from 'vkplan devices --json'. "
        "Repeat it for a variant each; a device takes the first that suits it.",
    ),
    "sample": click.option(
        "--sample",
        type=Parsed(parsing.array_file, "x=x.npy or inputs.npz"),
        multiple=True,
        metavar="[INPUT=]FILE",
        help="A .npy, .npz or .pb with which the plan checks each new driver.",
    ),
    "strip": click.option("--strip", is_flag=True, help="Leave the GLSL out of the plan."),
    "storage": _choice("--storage", "auto", "buffer", "image", help="Force where tensors are held."),
    "elempack": _choice("--elempack", "auto", "1", "4", "8", help="Force how many elements are packed together."),
    "algorithm": click.option("--algorithm", multiple=True, metavar="NAME", help="Use it wherever it is legal."),
    "tune": click.option("--tune", is_flag=True, help="Time the candidate kernels on the device."),
    "tune_for": _by_name("--tune-for", "tune_for", named(parsing.size), "NAME=SIZE", "seq=128", "A range's usual size"),
    "tune_seconds": click.option("--tune-seconds", type=float, help="The time that tuning may take."),
    "records": click.option("--records", type=PATH, metavar="FILE", help="Apply exported tuning records."),
    "export_records": click.option("--export-records", type=PATH, metavar="FILE", help="Write the tuning records."),
    "dump_ir": click.option("--dump-ir", type=PATH, metavar="FOLDER", help="Write the IR after each pass."),
    "seed": click.option("--seed", type=int, default=0, help="For random operators and generated inputs."),
}

# Gives a command `options`: the keyword arguments of `vkplan.compile`.
compile_options = _gathered("options", _compile_keywords, list(_COMPILE), list(_COMPILE.values()))

# Gives a command `image`: its ImageOptions.
image_options = _gathered(
    "image",
    ImageOptions,
    [field.name for field in fields(ImageOptions)],
    [
        _choice("--layout", "auto", "nchw", "nhwc", help="Where an image's channels go in a tensor."),
        click.option(
            "--resize",
            type=Parsed(parsing.image_size, "640x480 or fit"),
            metavar="WxH|fit",
            help="Resize input images; fit takes the nearest size that the input allows.",
        ),
        click.option(
            "--mean",
            type=Parsed(parsing.numbers, "127.5 or 123.7,116.3,103.5"),
            help="Subtracted from pixels, which run from 0 to 255. One number, or one a channel.",
        ),
        click.option(
            "--scale",
            type=Parsed(parsing.numbers, "1/255 or 0.017,0.018,0.017"),
            help="Multiplies pixels, after --mean.  [default: 1/255 for a float input]",
        ),
        click.option("--bgr", is_flag=True, help="The model's channels are blue, green, red."),
    ],
)

input_option = click.option(
    "-i",
    "--input",
    "files",
    multiple=True,
    metavar="[NAME=]FILE",
    help="A .npy, .npz, .pb or image; for run, also a video or a folder. Without a name: a .npz of inputs, or "
    "the only input.",
)
device_option = click.option("--device", help="An index from 'vkplan devices', or a part of a name.")
variant_option = click.option("--variant", metavar="TARGET", help="Use this one of the plan's variants.")
size_option = _by_name(
    "--dim", "dims", named(parsing.size), "NAME=SIZE", "seq=128", "A range's size in generated inputs"
)
