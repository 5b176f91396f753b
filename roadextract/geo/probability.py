"""The input interface of graph extraction: road probability as uint8, read by window."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:  # The training loop imports these constants, and must not load GDAL or PROJ.
    from roadextract.geo.box import Box
    from roadextract.geo.grid import Grid

MAX_PROBABILITY_U8 = 254  # The uint8 value of probability 1.
NO_DATA = 255

AttributeSampler = Callable[[NDArray[np.float64]], NDArray[np.float32]]
"""Maps (n, 2) column, row coordinates (pixel centres at 0.5) to (n, 3) attribute values.

The values are the road surface fraction and the probabilities of the main and minor classes. They are NaN on
NoData and outside the grid.
"""


class ProbabilityRaster(Protocol):
    """Road probability on a grid whose pixels are square on the ground, to a few per cent."""

    @property
    def grid(self) -> Grid: ...

    @property
    def binary(self) -> bool:
        """Whether the source is a binary mask, whose values in a gap carry no information."""

    def read_box(self, box: Box) -> NDArray[np.uint8]:
        """Read `box`, which must be inside the grid, as values in [0, MAX_PROBABILITY_U8] or NO_DATA.

        Thread-safe.
        """


def is_road(probability_u8: Any) -> Any:
    """Flag the valid pixels whose road probability is at least 0.5, in a uint8 array or tensor."""
    return (probability_u8 >= MAX_PROBABILITY_U8 // 2) & (probability_u8 != NO_DATA)


def quantise_threshold(threshold: float) -> int:
    """Convert a probability `threshold` in (0, 1] to the minimum uint8 road value, in [1, 254]."""
    return min(MAX_PROBABILITY_U8, max(1, round(threshold * MAX_PROBABILITY_U8)))
