"""One source of training data, and the tiles that are cut from it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from roadextract.io.vectors import VectorSource
from roadextract.masks.options import MaskOptions
from roadextract.scene.options import SceneOptions


@dataclass(frozen=True)
class DataSet:
    """A directory of samples, or scenes with one layer of `labels`. `DataSource` documents the rest."""

    name: str
    paths: tuple[str | Path, ...]
    options: SceneOptions
    labels: VectorSource | None = None
    weight: float = 1.0
    redraw: bool = False
    credit: str = ""
    masks: MaskOptions = field(default_factory=MaskOptions)
    labelled: bool = True
    surface: bool = False
    streets_only: bool = False
    not_roads: VectorSource | None = None
    teacher_km2: float | None = None


class TileArrays(NamedTuple):
    """A training tile before it is written. Tiles of one `area` are in the same split."""

    rgb: NDArray[np.uint8]
    label: NDArray[np.uint8]
    area: str
    not_road: NDArray[np.bool_] | None = None
    """Mask of hard negatives: pixels that resemble roads but are not."""


class TileSource(Protocol):
    """Tiles one data set. Construction reads only file headers, and raises every error that they reveal."""

    files: list[str]
    """All input files on which the tiles depend."""

    @property
    def fixed_width(self) -> bool:
        """Whether the labels read so far have a fixed width, and so carry no width information."""

    def generate_tiles(self, scratch: Path) -> Iterator[TileArrays]:
        """Yield the tiles in random order, so that any prefix is an unbiased sample."""
