"""User options for inference."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Literal

from roadextract.errors import RoadExtractError

MAX_WINDOW_PX, MAX_BLOCK_WINDOWS = 4096, 1_000_000


@dataclass(frozen=True)
class InferenceOptions:
    """The options of `predict` that concern the network. They are validated on construction."""

    tta: str = "auto"
    window_px: int = 512
    overlap_px: int | None = None
    """None is an eighth of the window."""
    device: str = "auto"
    engine: Literal["auto", "torch"] = "auto"
    """`auto` is ONNX Runtime on a CPU and torch elsewhere."""
    float32: bool = False
    """Whether to work in float32, instead of int8 on a CPU and float16 on CUDA."""
    scheduler: str | None = None
    workers: int | None = None
    """The number of windows that are computed concurrently. None is one per core."""
    block_windows: int = 8
    """The side length of a block, in windows. Like `workers`, it does not affect the result."""

    def __post_init__(self) -> None:
        if self.tta not in ("auto", "none", "flip", "d4", "full"):
            raise RoadExtractError(f"--tta takes auto, none, flip, d4 or full, not '{self.tta}'.")
        if self.engine not in ("auto", "torch"):
            raise RoadExtractError(f"engine takes auto or torch, not '{self.engine}'.")
        _check_integer("--window", self.window_px, 64, MAX_WINDOW_PX)
        if self.window_px % 32:
            raise RoadExtractError(f"--window must be a multiple of 32, not {self.window_px}.")
        _check_integer("--overlap", self.effective_overlap_px, 0, self.window_px * 3 // 4)
        _check_integer("block_windows", self.block_windows, 1, MAX_BLOCK_WINDOWS)
        if self.workers is not None:
            _check_integer("--workers", self.workers, 1)

    @property
    def effective_overlap_px(self) -> int:
        """`overlap_px`, or its default."""
        return self.window_px // 8 if self.overlap_px is None else self.overlap_px


def _check_integer(name: str, value: int, minimum: int, maximum: float = math.inf) -> None:
    if not (isinstance(value, Integral) and minimum <= value <= maximum):
        limits = f"from {minimum} to {maximum}" if maximum < math.inf else f"of {minimum} or more"
        raise RoadExtractError(f"{name} must be an integer {limits}, not {value!r}.")
