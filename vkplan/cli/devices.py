"""`vkplan devices`."""

import click

from vkplan.cli.terminal import bytes_text, say, say_json
from vkplan.request import targets
from vkplan.runtime.device import adapters, devices
from vkplan.runtime.requirements import loadable_presets


@click.command("devices")
@click.option("--json", "as_json", is_flag=True, help="Print descriptions that --target accepts.")
def command(as_json: bool) -> None:
    """List this machine's Vulkan devices, best first."""
    if as_json:
        say_json(targets.describe(devices()))
        return
    for index, adapter in enumerate(adapters()):
        device = adapter.target
        fragments = ", ".join("×".join(map(str, fragment)) for fragment in device.fragments)
        say(f"{index}: {device.name} ({device.kind})")
        say(f"   driver        {device.driver}")
        say(f"   tensor cores  {fragments or 'none'}")
        say(f"   subgroup      {device.subgroup_size or 'varies'}")
        say(f"   workgroup     {device.max_invocations} invocations, {bytes_text(device.max_shared_bytes)} shared")
        say(f"   registers     {device.registers} an invocation")
        say(f"   presets       {', '.join(loadable_presets(adapter))}")
        say(f"   features      {', '.join(device.features) or 'none'}")
