"""What a plan of several variants stores, and what a variant's weights become on the device."""

from dataclasses import replace

from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.device import Scope, open_device
from vkplan.runtime.memory import Buffer
from vkplan.runtime.resources import Shared


def stored_bytes(plan):
    """Of the distinct constants and images."""
    holders = [each for variant in plan.variants for each in (*variant.constants, *variant.images)]
    holders += [constant for variant in plan.variants for each in variant.repacking for constant in each.constants]
    return sum(map(len, {bytes(each.data or b"") for each in holders}))


def loaded_weights(plan):
    """Each block of weights as it is before `setup`. No kernel is built, so any target's plan will do."""
    with Scope(open_device()) as scope:
        shared, batch = Shared(scope, replace(plan, steps=(), setup=(), images=())), Batch(scope)
        weights = [shared.blocks[number] for number, block in enumerate(plan.blocks) if block.role == "weights"]
        copies = [Buffer(scope, each.nbytes, "host") for each in weights]
        transfers = [(each, 0, copy, 0, each.nbytes) for each, copy in zip(weights, copies, strict=True)]
        batch.add(Commands(batch).record_transfers(transfers))
        batch.flush()
        for copy in copies:
            copy.invalidate(0, copy.nbytes)
        return [copy.mapped.tobytes() for copy in copies]


def assert_same_weights(linked, plans):
    for variant, alone in zip(linked.variants, plans, strict=True):
        assert variant.images == alone.images
        is_same = loaded_weights(variant) == loaded_weights(alone)  # apart, or pytest would compare them as text
        assert is_same, alone.target.name
