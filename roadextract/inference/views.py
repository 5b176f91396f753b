"""Test-time augmentation: dihedral and scale transforms of a window, and their inverses."""

from itertools import product
from typing import Any, NamedTuple

import cv2
from numpy.typing import NDArray

from roadextract.inference.windows import STRIDE_PX

_FLIP_CODES = {(True, False): 0, (False, True): 1, (True, True): -1}


class View(NamedTuple):
    """One transform of a window: scaled, then transposed, then flipped."""

    scale: float = 1
    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def get_scaled_size(self, height: int, width: int) -> tuple[int, int]:
        """Return the window size after scaling and before transposition."""
        rows, columns = (round(side * self.scale / STRIDE_PX) * STRIDE_PX for side in (height, width))
        return rows, columns

    def apply_transform(self, image: NDArray[Any]) -> NDArray[Any]:
        if self.scale != 1:
            image = cv2.resize(image, self.get_scaled_size(*image.shape[:2])[::-1])
        return self._flip_image(cv2.transpose(image) if self.transpose else image)

    def invert_transform(self, image: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        """Invert `apply_transform` on a prediction. `shape` is the original window's."""
        image = self._flip_image(image)
        image = cv2.transpose(image) if self.transpose else image
        return image if self.scale == 1 else cv2.resize(image, shape[1::-1])

    def _flip_image(self, image: NDArray[Any]) -> NDArray[Any]:
        code = _FLIP_CODES.get((self.flip_rows, self.flip_columns))
        return image if code is None else cv2.flip(image, code)


def _list_dihedral_views(*scales: float) -> list[View]:
    return [View(scale, *flags) for scale in scales for flags in product((False, True), repeat=3)]


VIEWS = {
    "none": _list_dihedral_views(1)[:1],
    "auto": _list_dihedral_views(1)[:2],  # The upper bound.
    "flip": _list_dihedral_views(1)[:2],
    "d4": _list_dihedral_views(1),
    "full": _list_dihedral_views(1, 0.75, 1.25),
}
