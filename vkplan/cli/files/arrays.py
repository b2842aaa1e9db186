"""Arrays in files: .npy, .npz and ONNX's .pb."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from vkplan.request.checks import listing
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.memory import Array

SUFFIXES = (".npy", ".npz", ".pb")
_LFS_POINTER = b"version https://git-lfs"


def check_readable(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"cannot read '{path}': {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{str(path)!r} is not a path") from error
    if start == _LFS_POINTER:
        raise InputError(f"'{path}' is a Git LFS pointer, not the file itself; fetch it with: git lfs pull")


def read_arrays(path: Path) -> dict[str, Array]:
    """By name. A .npy has none, so its one key is empty."""
    check_readable(path)
    try:
        if path.suffix.lower() == ".pb":
            return _read_tensor_proto(path)
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except Error:
        raise
    except Exception as error:  # the readers raise a dozen kinds for a damaged file
        cause = "it is not a NumPy array of numbers" if "pickle" in str(error) else str(error)
        raise InputError(f"cannot read '{path}' as {path.suffix}: {cause:.200}") from error


def read_array(path: Path, name: str) -> Array:
    """The file's only array, or the one with this name."""
    arrays = read_arrays(path)
    if len(arrays) != 1 and name not in arrays:
        raise InputError(f"'{path}' has no array named {name!r}; it holds {listing(arrays)}")
    return arrays[name] if name in arrays else next(iter(arrays.values()))


def _read_tensor_proto(path: Path) -> dict[str, Array]:
    import onnx

    tensor = onnx.TensorProto.FromString(path.read_bytes())
    if not tensor.data_type or tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InputError(f"'{path}' is not an ONNX tensor that holds its own data")
    return {tensor.name: onnx.numpy_helper.to_array(tensor)}


def write_npy(path: Path, array: Array) -> None:
    with atomic_write(path) as file:
        np.lib.format.write_array(file, standard(array), allow_pickle=False)


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    # Not np.savez, which takes names as keywords and so cannot save an output named "file".
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, standard(array), allow_pickle=False)


def standard(array: Array) -> Array:
    """The .npy format cannot name ml_dtypes' types, so they are widened, which is exact."""
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)
