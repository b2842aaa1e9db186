"""Compile the bundled ×2 upscaler, run it on a picture that it was not trained on, and compare it with bicubic."""

import sys
from pathlib import Path

import click
from PIL import Image, ImageDraw

import vkplan

sys.path.insert(0, str(Path(__file__).parent))

from drawings import HELD_OUT_SEED, draw, halve, psnr, to_image, to_tensor

MODEL = Path(__file__).with_name("upscaler.onnx")


def upscale(image: Image.Image) -> Image.Image:
    plan = vkplan.compile(MODEL, dims={"height": image.height, "width": image.width})
    with vkplan.load(plan) as session:
        return to_image(session.run({"image": to_tensor(image)})["upscaled"])


def side_by_side(panels: dict[str, Image.Image], side: int = 512, caption: int = 32) -> Image.Image:
    """Each square panel under its title, magnified without smoothing so that its pixels show."""
    sheet = Image.new("RGB", (side * len(panels), caption + side), "white")
    for column, (title, panel) in enumerate(panels.items()):
        sheet.paste(panel.resize((side, side), Image.Resampling.NEAREST), (side * column, caption))
        ImageDraw.Draw(sheet).text((side * column + 8, 4), title, "black", font_size=20)
    return sheet


@click.command(help=__doc__)
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/demo.png", show_default=True)
def main(output: Path) -> None:
    original = draw(HELD_OUT_SEED)
    small = halve(original)
    try:
        results = {"bicubic": small.resize(original.size, Image.Resampling.BICUBIC), "vkplan": upscale(small)}
    except vkplan.Error as error:
        raise click.ClickException(str(error)) from error
    panels = {f"{name}: PSNR {psnr(image, original):.2f} dB": image for name, image in results.items()}
    output.parent.mkdir(parents=True, exist_ok=True)
    side_by_side(panels | {"original": original}).save(output)
    click.echo("\n".join([*panels, f"wrote {output}"]))


if __name__ == "__main__":
    main()
