"""Device selection (CPU, CUDA or MPS). torch is imported only to check a GPU."""

import ctypes
import logging
import platform
import re
import sys
from importlib.util import find_spec

from roadextract.errors import RoadExtractError

log = logging.getLogger(__name__)


def require_torch(task: str) -> None:
    """Raise an error that names `task` if torch is not installed, as on every Intel Mac."""
    if not find_spec("torch"):
        raise RoadExtractError(
            f"{task} needs torch, which is not installed. Intel Macs have no build of it, so use another "
            "machine there. Elsewhere, run `pip install torch timm`."
        )


def choose_device(requested: str, *, prefer_gpu: bool = True) -> str:
    """Return `cpu`, `cuda:N` or `mps`. `auto` resolves to `cpu` if `prefer_gpu` is false."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", requested):
        raise RoadExtractError(f"--device takes auto, cpu, cuda, cuda:N or mps, not '{requested}'.")
    device = requested
    if requested == "auto":
        is_apple = sys.platform == "darwin" and platform.machine() == "arm64"
        device = "cpu" if not prefer_gpu else "mps" if is_apple else "cuda" if _has_cuda_device() else "cpu"
    device = "cuda:0" if device == "cuda" else device
    if device == "cpu" or not (error_reason := _get_error_reason(device)):
        return device
    if requested != "auto":
        raise RoadExtractError(f"Cannot use {requested}: {error_reason}. Use --device cpu.")
    log.warning("This machine has a GPU, but the CPU is used: %s.", error_reason)
    return "cpu"


def _has_cuda_device() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not driver.cuInit(0) and not driver.cuDeviceGetCount(ctypes.byref(count)) and count.value > 0


def _get_error_reason(device: str) -> str | None:
    """Return the reason why torch cannot use `device`, or None if it can."""
    if not find_spec("torch"):
        return "torch is not installed"
    import torch

    if device == "mps":
        return None if torch.backends.mps.is_available() else "torch finds no Apple GPU"
    if not torch.version.cuda:
        return "this torch was built without CUDA (pytorch.org says how to install one with it)"
    if not torch.cuda.is_available():
        return f"torch finds no GPU with a driver for CUDA {torch.version.cuda}"
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None
