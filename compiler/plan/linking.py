"""Makes one plan of several that were compiled from one model, and keeps one form of the weights that they share.

Two constants are one tensor if undoing their packings gives the same bytes. So a variant gets back just the bytes that
it was compiled with, and a packing that misleads can only make the file larger.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from vkplan.compiler.plan.recipes import digit_count
from vkplan.compiler.plan.rounds import Form, Repacking, with_repacking
from vkplan.compiler.plan.stored_bytes import unpacked
from vkplan.runtime.format.duplicates import Numbering
from vkplan.runtime.format.records import Constant, Image
from vkplan.runtime.plan import Plan

MIN_SHARED_BYTES = 1024  # a recipe and its dispatch take a good part of this


def link(plans: Sequence[Plan]) -> Plan:
    """A plan with these as its variants, in order."""
    first, *others = _sharing_weights(plans) if len(plans) > 1 else plans
    return replace(first, alternatives=tuple(others))


def _sharing_weights(plans: Sequence[Plan]) -> list[Plan]:
    number_of = Numbering()
    held: list[list[tuple[int, Constant | Image]]] = [[] for _ in plans]
    forms: dict[int, Form] = {}
    for plan, own in zip(plans, held, strict=True):
        holders: tuple[Constant | Image, ...] = (*plan.constants, *plan.images)
        for holder in holders:
            if (
                holder.data
                and holder.packing
                and (form := Form(holder.data, holder.packing)).nbytes >= MIN_SHARED_BYTES
            ):
                own.append((number := number_of(form.data), holder))
                forms.setdefault(number, form)
    holdings = Counter(number for own in held for number in dict(own))
    images = {number for own in held for number, holder in own if isinstance(holder, Image)}
    stored = _stored_forms(forms, {number for number in forms if holdings[number] == len(plans)}, images)

    def repackings(own: Sequence[tuple[int, Constant | Image]]) -> list[Repacking]:
        return [
            Repacking(replace(holder, packing=forms[number].packing), forms[stored[number]])
            for number, holder in own
            if number in stored and isinstance(holder, Constant)
        ]

    return [with_repacking(plan, repackings(own)) for plan, own in zip(plans, held, strict=True)]


def _stored_forms(forms: Mapping[int, Form], common: set[int], images: set[int]) -> dict[int, int]:
    """For each form that the file need not hold, the one to make it from.

    A form that every variant has stays, and so does an image's, which a shader could not write bit for bit. Where
    there is neither, the one that is nearest to the tensor's own order is kept.
    """
    bits = {number: form.packing.count * form.packing.bits for number, form in forms.items()}
    staying, sizes = common | images, Counter(bits.values())
    worth_reading = {bits[number] for number in forms.keys() - staying if sizes[bits[number]] > 1}
    tensors: defaultdict[tuple[int, bytes], list[int]] = defaultdict(list)
    for number, form in forms.items():
        if bits[number] in worth_reading and (tensor := unpacked(*form)):
            tensors[bits[number], hashlib.sha256(tensor).digest()].append(number)
    stored: dict[int, int] = {}
    for numbers in tensors.values():
        kept = min(numbers, key=lambda n: (n not in staying, digit_count(forms[n].packing), forms[n].nbytes))
        stored |= {number: kept for number in numbers if number != kept and number not in staying}
    return stored
