"""User options that define the meaning of label values."""

from dataclasses import dataclass, field
from typing import NamedTuple

from roadextract.errors import RoadExtractError


class Signature(NamedTuple):
    """The road value and normalised road colour of one mask. All masks of a data set must agree in both."""

    name: str
    scale: float | None
    hue: tuple[float, ...]


@dataclass(frozen=True)
class MaskOptions:
    road_values: tuple[float | str, ...] = ()
    """Pixel values, or class names of annotations."""
    scale: float | None = None
    """The value that represents a probability of 1. Higher values are road too."""
    nodata: float | None = None
    """Overrides the file's declared NoData value."""
    band: int | None = None
    nodata_option: str = field(default="--nodata", compare=False)
    """The name of `nodata` in error messages. With imagery, `--nodata` applies to the imagery."""
    signature: Signature | None = field(default=None, compare=False, repr=False)
    """The signature of the first non-empty mask in the data set."""

    @property
    def key(self) -> object:
        """The value that is hashed into a training run's key. Version 0.1.0 had only `road_values`."""
        return self.road_values if self == MaskOptions(self.road_values) else self

    def __post_init__(self) -> None:
        if self.scale is not None and not 0 < self.scale < 1e30:
            raise RoadExtractError(f"--scale must be a number above 0, not {self.scale:g}.")
