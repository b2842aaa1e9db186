"""`vkplan run` over folders, as people have them."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import vkplan
from support.media import doubled, noise, pixels, saved_plan
from vkplan.cli.inputs import Frame
from vkplan.cli.running import conveyor
from vkplan.cli.running.jobs import Job


def put(name, content=None):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.fromarray(noise() if content is None else content).save(path)
    return path


def tree(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def test_a_folder_is_mirrored_with_one_load(cli, monkeypatch):
    names = ["a.png", "B.PNG", "trip/day 1/é.tiff", os.fsdecode(b"caf\xe9.bmp")]
    for seed, name in enumerate(names):
        put(f"in/{name}", noise(4 + seed, seed=seed))
    for clutter in (".DS_Store", "._a.png", "Thumbs.db", ".cache/x.png", "__MACOSX/a.png", "a.xmp"):
        put(f"in/{clutter}", b"clutter")
    os.symlink("..", "in/trip/up")
    loads, load = [], vkplan.Session._load
    monkeypatch.setattr(vkplan.Session, "_load", lambda *arguments: loads.append(load(*arguments)))
    outcome = cli("run", saved_plan("twice"), "-i", "in", "-o", "out")
    assert (outcome.out, len(loads), set(tree("out"))) == ("4 files done\n", 1, set(names))
    assert "or an array: 'in/a.xmp'\n" in outcome.err
    for name in names:
        np.testing.assert_array_equal(pixels(f"out/{name}"), doubled(pixels(f"in/{name}")))


def test_bad_files_are_named_and_the_rest_go_on(cli):
    whole = put("in/good.png").read_bytes()
    put("in/cut.png", whole[:90]), put("in/empty.jpg", b""), put("in/large.png", noise(200)), put("in/phone.heic", b"?")
    put("in/blocked.png"), os.makedirs("out/blocked.png"), put("in/z.png"), os.symlink("absent", "in/link.png")
    outcome = cli("run", saved_plan("same"), "-i", "in/", "-o", "out/", "--json", code=1)
    failed = ["blocked.png", "cut.png", "empty.jpg", "large.png", "link.png", "phone.heic"]
    assert [f"'in/{name}'" in line for name, line in zip(failed, outcome.errors, strict=True)] == [True] * 6
    assert [each["input"] for each in outcome.json["files"] if each["error"]] == [f"in/{name}" for name in failed]
    assert [path for each in outcome.json["files"] for path in each["written"]] == ["out/good.png", "out/z.png"]
    assert set(tree("out")) == {"good.png", "z.png"}


@pytest.mark.parametrize(
    "arguments",
    [
        "-i in -o in",
        "-i in -o alias/",
        "-i in -o hard",
        "-i in -o soft",
        "-i in/a.png -o in/",
        "-i in/a.png -o soft/a.png",
    ],
)
def test_no_input_is_overwritten(cli, arguments):
    put("in/a.png"), os.symlink("in", "alias"), os.mkdir("hard"), os.mkdir("soft")
    os.link("in/a.png", "hard/a.png"), os.symlink("../in/a.png", "soft/a.png")
    before = tree("in")
    assert "this command reads" in cli("run", saved_plan("twice"), *arguments.split(), code=1).err
    assert tree("in") == before


def test_folders_within_each_other(cli):
    put("in/a.png")
    for _ in range(2):
        cli("run", saved_plan("twice"), "-i", "in", "-o", "in/large")
    assert set(tree("in")) == {"a.png", "large/a.png"}
    put("top/raw/a.png"), put("top/raw/raw/a.png", noise(seed=1))
    before = tree("top/raw")
    assert "'top/raw/raw/a.png'" in cli("run", "twice.vkplan", "-i", "top/raw", "-o", "top", code=1).err
    assert tree("top/raw") == before and Path("top/a.png").exists()


def test_namesakes_get_results_of_their_own(cli):
    put("in/a.png"), put("in/a.bmp", noise(seed=1)), put("in/b.bmp")
    cli("run", saved_plan("same"), "-i", "in", "-o", "out", "--format", "png")
    assert set(tree("out")) == {"a.png", "a.bmp.png", "b.png"}
    np.testing.assert_array_equal(pixels("out/a.bmp.png"), noise(seed=1))
    put("in/a.bmp.png")
    assert "goes there" in cli("run", "same.vkplan", "-i", "in", "-o", "out", "--format", "png", code=1).err


@pytest.mark.parametrize("name", ["a.ico", "a.icns"])
def test_an_icons_result_keeps_a_size_that_no_icon_has(cli, name):
    source = put(f"in/{name}", noise(32, 32))
    cli("run", saved_plan("twice"), "-i", "in", "-o", "out", "--tile")
    assert set(tree("out")) == {"a.png"}
    np.testing.assert_array_equal(pixels("out/a.png"), doubled(pixels(source, "RGB")))  # Pillow learns a mode late


def test_what_is_not_a_picture_is_written_as_arrays(cli):
    put("in/a.png")
    np.save("in/b.npy", x := np.float32(noise().transpose(2, 0, 1)[None]))
    cli("run", saved_plan("both"), "-i", "in", "-o", "all", "-o", "y=pictures", "-o", "scores=scores")
    made = {folder: sorted(tree(folder)) for folder in ("all", "pictures", "scores")}
    assert made == {"all": ["a.npz", "b.npz"], "pictures": ["a.png", "b.npy"], "scores": ["a.npy", "b.npy"]}
    np.testing.assert_array_equal(np.load("scores/b.npy"), x.max(axis=(2, 3)))
    np.testing.assert_allclose(np.load("all/a.npz")["y"], x / 255, rtol=1e-6)
    assert ["in/b.npy", "scores"] in [
        line.split()[:2] for line in cli("run", "both.vkplan", "-i", "in").out.split("\n")
    ]


def test_other_inputs_are_one_file_or_a_folder_of_namesakes(cli):
    put("in/a.png"), put("in/b.png"), put("masks/a.bmp", np.zeros((6, 8), np.uint8))
    np.save("one.npy", np.ones((1, 1, 6, 8)))
    assert cli("run", saved_plan("scaled"), "-i", "x=in", "-o", "out", code=1).err.count("missing input 'by'") == 1
    cli("run", "scaled.vkplan", "-i", "in", "-i", "by=one.npy", "-o", "out")
    np.testing.assert_array_equal(pixels("out/b.png"), noise())
    assert "'in/b.png'" in cli("run", "scaled.vkplan", "-i", "x=in", "-i", "by=masks", "-o", "out", code=1).err
    assert not pixels("out/a.png").any()


def test_state_carries_through_a_clip_and_starts_afresh_in_each_file(cli):
    os.mkdir("in")
    frames = [Image.new("RGB", (4, 4), (level,) * 3) for level in (1, 2, 3)]
    for name in "ab":
        frames[0].save(f"in/{name}.png", save_all=True, append_images=frames[1:])
    cli("run", saved_plan("summing"), "-i", "in/a.png", "--save-state", "state.npz")
    for given, first in ([], 1), (["-i", "state.npz"], 31):
        cli("run", "summing.vkplan", "-i", "in", *given, "-o", "out", "--format", "npy")
        for name in "ab":
            levels = np.load(f"out/{name}.npy")[:, 0, 0, 0, 0] * 255
            np.testing.assert_allclose(levels, [first, first + 11, first + 22], atol=1e-3)
    cli("run", "summing.vkplan", "-i", "in/a.png", "-i", "state.npz", "--save-state", "state.npz")
    np.savez("x.npz", x=np.zeros((1, 3, 1, 1)))
    assert "this command reads" in cli("run", "summing.vkplan", "-i", "x.npz", "--save-state", "x.npz", code=1).err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("-i empty -o out", 1, "no picture, video or array in 'empty'"),
        ("-i in -o out.npz", 1, "the output must be one"),
        ("-i in -o typo=out", 1, "no output 'typo'"),
        ("-i in -o out --format png", 1, "can hold one output"),
        ("-i in -o out --format doc", 2, "png, mp4 or npz"),
        ("-i in/a.png -o out.npz --format npz", 1, "go to a folder"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_made(cli, arguments, code, message):
    put("in/a.png"), put("empty/.DS_Store", b"")
    assert message in cli("run", saved_plan("both"), *arguments.split(), code=code).err
    assert sorted(os.listdir()) == ["both.vkplan", "empty", "in"]


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt(), 130), (vkplan.DeviceError("it was lost"), 1)])
def test_an_interrupt_or_a_lost_device_stops_all_and_leaves_whole_files(cli, monkeypatch, fault, code):
    put("in/a.png"), put("in/c.png"), put("out/b.gif", b"earlier")
    frames = [Image.fromarray(noise(seed=seed)) for seed in range(5)]
    frames[0].save("in/b.gif", save_all=True, append_images=frames[1:])
    plan, runs, run, threads = saved_plan("same"), [], vkplan.Session.run, set(threading.enumerate())

    def failing(session, inputs):
        if len(runs) == 4:
            raise fault
        runs.append(inputs)
        return run(session, inputs)

    monkeypatch.setattr(vkplan.Session, "run", failing)
    cli("run", plan, "-i", "in", "-o", "out", code=code)
    assert set(tree("out")) == {"a.png", "b.gif"} and tree("out")["b.gif"] == b"earlier"
    np.testing.assert_array_equal(pixels("out/a.png"), noise())
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


def test_reading_and_writing_overlap_the_device_within_a_bound(monkeypatch):
    monkeypatch.setattr(conveyor, "_WAITING_BYTES", 1)
    jobs, alive, peaks = [Job([]) for _ in range(8)], set(), []
    reads, computes = ({job: threading.Event() for job in jobs} for _ in range(2))
    following = dict(zip(jobs, [*jobs[1:], jobs[-1]], strict=True))

    def read(job):
        alive.add(job), peaks.append(len(alive)), reads[job].set()
        yield Frame({"x": np.zeros(1)})

    def compute(job, frame):
        computes[job].set()
        assert reads[following[job]].wait(10)
        return frame.inputs

    def write(job, frames):
        assert len(list(frames)) == 1 and computes[following[job]].wait(10)
        time.sleep(0.01)  # the slowest stage, behind which files would pile up
        alive.remove(job)

    assert list(conveyor.convey(jobs, conveyor.Stages(read, compute, write))) == jobs
    assert max(peaks) == 3 and not alive
