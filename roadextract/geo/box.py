"""Rectangles of pixels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right` of a grid, the ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def empty(self) -> bool:
        return self.bottom <= self.top or self.right <= self.left

    @property
    def window(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The row and column ranges, as a rasterio window."""
        return (self.top, self.bottom), (self.left, self.right)

    @property
    def bounds(self) -> tuple[int, int, int, int]:
        """The bounds in shapely order, with columns as x and rows as y."""
        return self.left, self.top, self.right, self.bottom

    def clip_to(self, to: Box) -> Box:
        """The intersection of the two boxes, which may be `empty`."""
        return Box(
            max(self.top, to.top),
            max(self.left, to.left),
            min(self.bottom, to.bottom),
            min(self.right, to.right),
        )

    def expand_by(self, px: int) -> Box:
        return Box(self.top - px, self.left - px, self.bottom + px, self.right + px)

    def get_slices(self, outer: Box) -> tuple[slice, slice]:
        """Return the slices of this box in an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def list_tiles(self, size_px: int) -> Iterator[Box]:
        """Yield the full `size_px` tiles, aligned to the grid origin, that intersect this box."""
        if self.empty:
            return
        for top in range(self.top // size_px * size_px, self.bottom, size_px):
            for left in range(self.left // size_px * size_px, self.right, size_px):
                yield Box(top, left, top + size_px, left + size_px)

    def split_into_tiles(self, size_px: int) -> list[Box]:
        """Return the tiles of `list_tiles`, clipped to this box."""
        return [tile.clip_to(self) for tile in self.list_tiles(size_px)]
