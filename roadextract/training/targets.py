"""The label semantics of a task. The fit loop needs only this part, which works on plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


class Targets(Protocol):
    upright: bool
    """Whether images have a fixed orientation, so that crops are only mirrored and tilted."""
    categorical: bool
    """Whether labels are class indices, which cannot be interpolated and include no background."""

    def count_pixels(self, logits: Tensor, label: Tensor) -> Any:
        """Compare one tile's (channels, h, w) `logits` with its `label`. The counts of tiles are additive."""

    def score_counts(
        self, counts: Mapping[int, Any], weights: Sequence[float], threshold: float | None
    ) -> tuple[dict[int, float], float | None]:
        """Return each source's IoU, and the threshold used: `threshold` if given, else the best one."""

    def draw_label(self, rgb: NDArray[np.uint8], label: NDArray[np.uint8]) -> NDArray[np.uint8]: ...

    def draw_prediction(
        self, rgb: NDArray[np.uint8], logits: Tensor, threshold: float
    ) -> NDArray[np.uint8]: ...
