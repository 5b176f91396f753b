"""The one grid of windows that covers a scene, and the weights that blend them."""

from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from roadextract.geo.box import Box

STRIDE_PX = 32  # A network takes windows whose sides are multiples of this.
MIN_PX = 64


class Axis:
    """Windows along one side of a scene, evenly spaced so that none extends past the edge."""

    def __init__(self, length_px: int, window_px: int, overlap_px: int, origin_px: int = 0) -> None:
        self.size_px = min(window_px, length_px)
        self.padded_px = max(MIN_PX, -(-self.size_px // STRIDE_PX) * STRIDE_PX)
        count = 1 + -(-(length_px - self.size_px) // (window_px - overlap_px))
        offsets = np.rint(np.linspace(0, length_px - self.size_px, count)).astype(int)
        self.starts: list[int] = (offsets + origin_px).tolist()

    @cached_property
    def _taper(self) -> NDArray[np.float32]:
        """A window's weight grows with distance from its edge, where the network lacks context."""
        overlap_px = self.size_px - (self.starts[1] - self.starts[0] if len(self.starts) > 1 else 0)
        inset = np.minimum(np.arange(self.size_px), np.arange(self.size_px)[::-1]) + 0.5
        return (np.minimum(inset / max(overlap_px, 1), 1) ** 2).astype(np.float32)

    def compute_weights(self, start: int) -> NDArray[np.float32]:
        """The blending weights of one window. Those of all windows sum to 1, also at the scene's edge."""
        size = self.size_px
        total = np.zeros(3 * size, np.float32)
        for other in self.starts[bisect(self.starts, start - size) : bisect(self.starts, start + size)]:
            total[size + other - start :][:size] += self._taper
        return self._taper / total[size:-size]


class WindowGrid:
    """The sliding windows of a scene, in rows and columns."""

    def __init__(
        self, height: int, width: int, window_px: int, overlap_px: int, origin: tuple[int, int] = (0, 0)
    ) -> None:
        """`origin` is the row and the column at which the first window starts."""
        self.rows = Axis(height, window_px, overlap_px, origin[0])
        self.columns = Axis(width, window_px, overlap_px, origin[1])

    def get_box(self, top: int, left: int) -> Box:
        return Box(top, left, top + self.rows.size_px, left + self.columns.size_px)

    def iterate_boxes(self, rows: slice = slice(None), columns: slice = slice(None)) -> Iterator[Box]:
        return (
            self.get_box(*corner) for corner in product(self.rows.starts[rows], self.columns.starts[columns])
        )

    def pad_window(self, rgb: NDArray[Any]) -> NDArray[Any]:
        """Reflect-pad a window of a small scene to a valid input size."""
        bottom, right = self.rows.padded_px - rgb.shape[0], self.columns.padded_px - rgb.shape[1]
        return cv2.copyMakeBorder(rgb, 0, bottom, 0, right, cv2.BORDER_REFLECT) if bottom or right else rgb

    def compute_weights(self, box: Box, total: float = 1) -> NDArray[np.float32]:
        """Return a window's blending weight per pixel. The weights of all windows sum to `total`."""
        return np.outer(
            self.rows.compute_weights(box.top) * np.float32(total), self.columns.compute_weights(box.left)
        )
