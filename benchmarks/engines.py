"""Each engine at its best, through its Python API: float32 in and out, as arrays or as tensors on the GPU.

An engine sets itself up and yields the function to time. Set-up runs beside other engines' set-up, so an engine that
chooses kernels by timing them first calls `wait_for_gpu`, which returns when it has the machine to itself.
"""

import importlib.util
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Row, median_ms, model_path

Run = Callable[[], Any]


@dataclass(frozen=True)
class Settings:
    seconds: float  # of a timing
    compile_options: dict[str, Any] = field(default_factory=dict)
    on_device: bool = False  # which only vkplan and PyTorch can do


@dataclass
class Case:
    workload: str
    settings: Settings
    wait_for_gpu: Callable[[], None]
    to_array: Callable[[Any], np.ndarray] = np.asarray  # for what a run returns
    facts: Row = field(default_factory=dict)  # added to the result

    @cached_property
    def x(self) -> np.ndarray:
        return np.load(model_path(self.workload).with_name("x.npy"))

    @contextmanager
    def stopwatch(self, fact: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.facts[fact] = round(time.perf_counter() - start, 2)


class NotApplicable(Exception):
    """The engine is not meant for this workload."""


@contextmanager
def with_vkplan(case: Case, **options: Any) -> Iterator[Run]:
    import vkplan

    options |= case.settings.compile_options
    if options.get("tune"):
        case.wait_for_gpu()
    with case.stopwatch("compile_s"):
        vkplan.compile(model_path(case.workload), **options).save("model.vkplan")
    with vkplan.load("model.vkplan") as session:  # fills the pipeline cache
        if case.settings.on_device:
            inputs, names = {"x": session.to_device(case.x)}, list(session.run({"x": case.x}))
            case.to_array = vkplan.DeviceTensor.numpy
            yield lambda: session.run(inputs, on_device=names)[names[0]]
            return
    case.wait_for_gpu()
    with case.stopwatch("warm_load_s"):
        session = vkplan.load("model.vkplan")
    with session:
        yield lambda: next(iter(session.run({"x": case.x}).values()))


@contextmanager
def with_ncnn(case: Case, winograd: bool) -> Iterator[Run]:
    if len(case.x) > 1:
        raise NotApplicable("ncnn is timed at batch 1 only")
    import ncnn

    if not ncnn.get_gpu_count():
        raise RuntimeError("ncnn finds no Vulkan device")
    if not (pnnx := importlib.util.find_spec("pnnx")):  # importing it would import PyTorch
        raise ModuleNotFoundError("No module named 'pnnx'")
    Path("m.onnx").symlink_to(model_path(case.workload))
    shape = ",".join(map(str, case.x.shape))
    subprocess.run([Path(pnnx.origin).with_name("pnnx"), "m.onnx", f"inputshape=[{shape}]"], check=True)

    net = ncnn.Net()
    net.opt.use_vulkan_compute, net.opt.use_winograd_convolution = True, winograd
    if net.load_param("m.ncnn.param") or net.load_model("m.ncnn.bin"):
        raise RuntimeError("ncnn cannot load the converted model")
    # Allocators that outlive a run spare ncnn from allocating in each.
    device = ncnn.get_gpu_device(0)
    blobs, staging = ncnn.VkBlobAllocator(device), ncnn.VkStagingAllocator(device)
    net.opt.blob_vkallocator, net.opt.workspace_vkallocator, net.opt.staging_vkallocator = blobs, blobs, staging

    def run() -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(case.x[0]))
            _, output = extractor.extract("out0")
            return np.array(output)

    yield run
    os._exit(0)  # Python may free the allocators before the net, which crashes


@contextmanager
def with_webgpu(case: Case, half: bool) -> Iterator[Run]:
    import onnx
    import onnxruntime
    import onnxruntime_ep_webgpu as plugin
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(model_path(case.workload))
    if half:
        model = convert_float_to_float16(model, keep_io_types=True)
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
    if not devices:
        raise RuntimeError("onnxruntime finds no WebGPU device")
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)

    def run() -> np.ndarray:
        return session.run(None, {"x": case.x})[0]

    run()  # the first run builds the shaders
    yield run


def _torch_step(workload: str, compiled: bool) -> tuple[Callable[[Any], Any], Any]:
    """The model in fp16, channels last, between fp32 tensors on the GPU; and its input there."""
    import torch
    from workloads import build, fold_batch_norms

    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    model, x = build(workload)
    fold_batch_norms(model)
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim, torch.contiguous_format)
    model = model.cuda().half().to(memory_format=layout)

    def step(source: torch.Tensor) -> torch.Tensor:
        result = model(source.to(torch.float16, memory_format=layout))
        return result.to(torch.float32, memory_format=torch.contiguous_format)

    if not compiled:
        return step, x.cuda()
    if any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules()):
        raise NotApplicable("torch.compile leaves recurrent layers to cuDNN")
    from torch._inductor import config

    config.freezing = True
    config.compile_threads = 1  # the workers already fill every core
    config.autotune_local_cache = False  # or it would keep the choices that it timed on a busy GPU
    return torch.compile(step), x.cuda()


@contextmanager
def with_torch(case: Case, compiled: bool) -> Iterator[Run]:
    import torch

    step, source = _torch_step(case.workload, compiled)
    # The first call compiles, and loads the libraries. cuDNN keeps its choices by thread, so it makes them again below.
    torch.backends.cudnn.benchmark = True
    with ThreadPoolExecutor(1) as thread:
        thread.submit(torch.no_grad()(step), source).result()
    torch.cuda.empty_cache()
    case.wait_for_gpu()
    for _ in range(2):
        step(source)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step(source)

    def replay() -> torch.Tensor:
        graph.replay()
        torch.cuda.synchronize()
        return result

    if case.settings.on_device:
        case.to_array = lambda tensor: tensor.cpu().numpy()
        yield replay
        return
    upload, download = source.cpu().pin_memory(), result.cpu().pin_memory()

    def run() -> np.ndarray:
        np.copyto(upload.numpy(), case.x)
        source.copy_(upload, non_blocking=True)
        graph.replay()
        download.copy_(result, non_blocking=True)
        torch.cuda.synchronize()
        return download.numpy().copy()

    case.facts["device_ms"] = median_ms(replay, case.settings.seconds)
    yield run


ENGINES = {
    "vkplan-fp32": with_vkplan,
    "vkplan-fp16": partial(with_vkplan, precision="fp16"),
    "ncnn": partial(with_ncnn, winograd=True),
    "ncnn-no-winograd": partial(with_ncnn, winograd=False),
    "ort-webgpu-fp32": partial(with_webgpu, half=False),
    "ort-webgpu-fp16": partial(with_webgpu, half=True),
    "torch-graph": partial(with_torch, compiled=False),
    "inductor-graph": partial(with_torch, compiled=True),
    "vkplan-fp16-tuned": partial(with_vkplan, precision="fp16", tune=True),
}
WITHOUT_ONNX = ("torch-graph", "inductor-graph")  # they can start before a workload is exported
