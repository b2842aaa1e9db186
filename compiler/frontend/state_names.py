"""What a model's names say about its state: which output follows which input, and which size is a cache's total."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.description import Declaration, Description
from vkplan.runtime import advice
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.signature import quoted

_PAST_PREFIXES = ("past_key_values", "past")
_TOKEN_INPUTS = ("input_ids", "decoder_input_ids", "inputs_embeds")


class Pair(NamedTuple):
    past: Declaration
    present: Declaration

    @property
    def is_optional(self) -> bool:
        """optimum's merged decoders give an empty present for the encoder's cache, once that is in use."""
        return ".encoder." in self.past.name

    def renamed_axes(self) -> Iterator[tuple[int, str, str | None]]:
        """The past's named axes that the present does not share, with the name that each has there, if any."""
        before, after = self.past.shape or (), self.present.shape or ()
        for axis, name in enumerate(before):
            other = after[axis] if len(after) == len(before) else None
            if isinstance(name, str) and name != other:
                yield axis, name, other if isinstance(other, str) else None


class Total(NamedTuple):
    """A dimension, such as a mask's length, that is a cache's length after the run."""

    past: str
    new: int | str


def pairs_of(model: Description, bindings: Bindings) -> list[Pair]:
    """Those that the session is to keep; or, if it keeps none, those that the caller presumably feeds back."""
    opened = [each for each in model.overridable if each.name in bindings.shapes]
    inputs = {each.name: each for each in (*model.inputs, *opened) if each.name not in bindings.constants}
    outputs = {each.name: each for each in model.outputs}
    if bindings.state and isinstance(bindings.state, Mapping):
        return _given_pairs(bindings.state, inputs, outputs)
    pairs = [
        Pair(past, outputs[name])
        for past in inputs.values()
        if (name := next(filter(outputs.__contains__, _present_names(past.name)), None)) is not None
        and "sequence" not in (past.kind, outputs[name].kind)
    ]
    if bindings.state and not pairs:
        pairing = advice.spelt(command="--state INPUT=OUTPUT", python="state={INPUT: OUTPUT}")
        raise ModelError(
            "state is 'auto', but no input named past... has an output named present...; pair them with "
            f"{pairing}. The inputs are {quoted(inputs)}, and the outputs {quoted(outputs)}"
        )
    return pairs


def _present_names(past: str) -> Iterator[str]:
    return ("present" + past.removeprefix(prefix) for prefix in _PAST_PREFIXES if past.startswith(prefix))


def _given_pairs(
    names: Mapping[str, str], inputs: Mapping[str, Declaration], outputs: Mapping[str, Declaration]
) -> list[Pair]:
    for past, present in names.items():
        for name, known, kind in ((past, inputs, "input"), (present, outputs, "output")):
            if name not in known:
                raise ModelError(f"state names {name!r}, but the model has no such {kind}; it has {quoted(known)}")
            if known[name].kind == "sequence":  # an output may have no declared type
                raise ModelError(f"state must be a tensor, and {kind} '{name}' is a sequence")
        if sum(other == present for other in names.values()) > 1:
            raise ModelError(f"state pairs output '{present}' with several inputs; give each an output of its own")
    return [Pair(past, outputs[names[name]]) for name, past in inputs.items() if name in names]


def totals_of(model: Description, pairs: list[Pair]) -> dict[str, Total]:
    """By dimension name. These are guesses, which the importer compares with the presents' real shapes."""
    pasts = {pair.past.name for pair in pairs}
    others = [each for each in model.inputs if each.name not in pasts and each.shape and len(each.shape) > 1]
    names = {size for each in others for size in each.shape or () if isinstance(size, str)}
    names -= {size for pair in pairs for size in pair.past.shape or ()}
    past_of = {
        name: past
        for pair in pairs
        for _, past, present in pair.renamed_axes()
        for name in names
        if name in (present, past.replace("past", "total")) or name.startswith(f"{past} + ")
    }
    tokens = [each for each in others if each.name in _TOKEN_INPUTS] or others
    lengths = {each.shape[1] for each in tokens if each.shape} - past_of.keys()
    if len(lengths) != 1 or (new := lengths.pop()) is None:
        return {}
    return {name: Total(past, new) for name, past in past_of.items()}
