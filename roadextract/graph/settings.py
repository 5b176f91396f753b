"""User-configurable settings of graph extraction."""

import math
from dataclasses import dataclass

from roadextract.errors import RoadExtractError

# A binary mask gives only geometric evidence, so its gaps must be shorter than a residential plot.
BINARY_GAP_M = 15.0
PROBABILITY_GAP_M = 50.0


@dataclass(frozen=True, kw_only=True)
class GraphSettings:
    """Settings for converting a raster to a graph.

    `max_gap_m` is the maximum length of background that one bridge may cross; None selects the default for
    the raster type. `block_px` affects memory and speed, but not the result.
    """

    threshold: float = 0.5
    max_gap_m: float | None = None
    measure_width: bool = True
    block_px: int = 2048

    def __post_init__(self) -> None:
        if not 0 < self.threshold <= 1:
            raise RoadExtractError(f"--threshold must be above 0 and at most 1, not {self.threshold:g}.")
        if self.max_gap_m is not None and not 0 <= self.max_gap_m < math.inf:
            raise RoadExtractError(f"--max-gap must be 0 or more metres, not {self.max_gap_m:g}.")
        if self.block_px < 16:
            raise RoadExtractError(f"block_px must be at least 16, not {self.block_px}.")

    def resolve_max_gap_m(self, *, binary: bool) -> float:
        """Return `max_gap_m`, or its default for a binary mask or a probability raster."""
        if self.max_gap_m is not None:
            return self.max_gap_m
        return BINARY_GAP_M if binary else PROBABILITY_GAP_M
