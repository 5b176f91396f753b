"""The interface of an inference engine: windows in, probabilities out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from roadextract.inference.views import VIEWS, View


class Engine(ABC):
    """Runs a network. Implementations are thread-safe."""

    batch: int
    """The batch size, in windows, with the highest throughput."""

    @abstractmethod
    def predict_windows(
        self, rgb: NDArray[np.uint8], views: Sequence[View] = VIEWS["none"]
    ) -> list[NDArray[np.float32]]:
        """Map (n, h, w, 3) uint8 images to each output's NCHW probabilities, averaged over `views`."""

    def __call__(self, rgb: NDArray[np.uint8], views: Sequence[View] = VIEWS["none"]) -> NDArray[np.float32]:
        """The first output alone, as (n, h, w), or as (n, classes, h, w) if there are several classes."""
        first = self.predict_windows(rgb, views)[0]
        return first[:, 0] if first.shape[1] == 1 else first
