"""The encoding of a mask, from its metadata, its distinct values and the options.

Spatial patterns are never used. An ambiguous file raises an error that names the option to set.
"""

import logging
from dataclasses import dataclass, replace

import cv2
import numpy as np
from rasterio.enums import Compression
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.io.raster import read_raster_record
from roadextract.masks.options import MaskOptions
from roadextract.masks.tiles import MISSING, MaskTiles, Pixels, is_any_of

log = logging.getLogger(__name__)

_OVERSHOOT = 0.25  # Cubic resampling overshoots 0 and 1 by up to this amount.


@dataclass(frozen=True)
class Encoding:
    """Road is `road_values`, or else each value divided by `scale` is its probability."""

    nodata: tuple[float, ...]
    road_values: tuple[float, ...] = ()
    scale: float = 1.0
    binary: bool = False
    nodata_probability_u8: int = NO_DATA

    def to_probability_u8(self, pixels: Pixels) -> Pixels:
        if pixels.dtype == np.uint8 and pixels.size > 256:
            return cv2.LUT(pixels, self.to_probability_u8(np.arange(256)))
        if self.road_values:
            probability_u8 = is_any_of(pixels, self.road_values) * np.uint8(MAX_PROBABILITY_U8)
        else:
            probability_u8 = np.rint(
                np.float32(pixels).clip(0, self.scale) * (MAX_PROBABILITY_U8 / self.scale)
            ).astype(np.uint8)
        probability_u8[is_any_of(pixels, self.nodata)] = self.nodata_probability_u8
        return probability_u8


def find_encoding(dataset: DatasetReader, tiles: MaskTiles, options: MaskOptions) -> Encoding:
    """Determine which values are NoData, and which are road or how they scale to a probability."""
    nodata, values = split_nodata(dataset, tiles, options)
    # A raster calculator keeps the record of `predict`, so it applies only if the values still fit.
    if (
        read_raster_record(dataset)
        and values.max(initial=0) <= 1
        and options == MaskOptions(band=options.band)
    ):
        return Encoding(nodata, binary=dataset.dtypes[0] == "uint8")
    road_values = tuple(value for value in options.road_values if not isinstance(value, str))
    if road_values != options.road_values:
        raise RoadExtractError(f"{tiles.name} has no class names, so --road-value must be numeric.")
    if len(values) < 200 and (absent := [value for value in road_values if value not in values]):
        message = "No pixel of %s has --road-value %s. It contains %s."
        log.warning(message, tiles.name, _format_values(absent), _format_values(values))
    scale = infer_scale(dataset, tiles, options)
    _check_signature(tiles, scale, options)
    # A mask of zeros may have its roads in the declared NoData value, or in black on transparency.
    if not (scale or road_values or options.signature or options.nodata) and 0 in values:
        is_transparent = tiles.has_alpha and MISSING in tiles.values
        if is_transparent or (dataset.nodata in (1, 255) and dataset.nodata in tiles.values):
            raise RoadExtractError(
                f"{tiles.name} contains only 0 and NoData. If it has roads, give --road-value "
                f"{dataset.nodata or 0:g}. If not, give {options.nodata_option} {dataset.nodata or 255:g}."
            )
    encoding = Encoding(nodata, road_values, scale or 1.0)
    probability_u8 = encoding.to_probability_u8(values)
    # A file without a background value has its roads burnt into an empty raster.
    if len(probability_u8) and probability_u8.min() >= MAX_PROBABILITY_U8 // 2:
        encoding = replace(encoding, nodata_probability_u8=0)
    return replace(
        encoding, binary=_is_binary_jpeg(dataset, values) or set(probability_u8) <= {0, MAX_PROBABILITY_U8}
    )


def split_nodata(
    dataset: DatasetReader, tiles: MaskTiles, options: MaskOptions
) -> tuple[tuple[float, ...], Pixels]:
    """Return the NoData values and the sorted valid values."""
    negative = tiles.values[(tiles.values > MISSING) & (tiles.values < -_OVERSHOOT)]
    # Training code marks unlabelled pixels with one negative integer, such as -1 or -100.
    implicit = negative.tolist() if len(negative) == 1 and negative[0] % 1 == 0 else []
    # A declared 0 is background: masks declare it so that viewers draw it transparent.
    if options.nodata is None and dataset.nodata:
        implicit.append(dataset.nodata)
    implicit = [value for value in implicit if value not in (*options.road_values, options.scale)]
    nodata = (MISSING, *implicit) if options.nodata is None else (MISSING, *implicit, options.nodata)
    return nodata, tiles.values[~is_any_of(tiles.values, nodata)]


def infer_scale(dataset: DatasetReader, tiles: MaskTiles, options: MaskOptions) -> float | None:
    """Return the value that represents probability 1, or None for `road_values` or an empty mask."""
    if options.road_values:
        return None
    _, values = split_nodata(dataset, tiles, options)
    scale = options.scale or (1 - dataset.offsets[0]) / dataset.scales[0]
    maximum, nodata_option = float(values.max(initial=0)), options.nodata_option
    if values.min(initial=0) * dataset.scales[0] + dataset.offsets[0] < -_OVERSHOOT * (options.scale or 1):
        remedy = f"If these are logits, apply a sigmoid. If not, give {nodata_option} or --road-value."
    elif options.scale and maximum == 255 > scale >= values[:-1].max(initial=0) > 1 and not options.nodata:
        remedy = f"If 255 is NoData, give {nodata_option} 255. If it is road, give {nodata_option} nan."
    elif options.scale or 0 < maximum <= scale * (1 + _OVERSHOOT):
        return scale
    elif _is_binary_jpeg(dataset, values):
        return 255
    elif np.count_nonzero(values) <= 1:
        return maximum or None
    else:
        remedy = (
            "For classes, give the road classes with --road-value. For probabilities or anti-aliased edges, "
            "give the value for probability 1 with --scale (usually 255; 1 for feature ids). "
            f"If {maximum:g} is NoData, give {nodata_option} {maximum:g}. "
            "For imagery, use `roadextract predict`."
        )
    raise RoadExtractError(f"{tiles.name} holds {_format_values(values)}. {remedy}")


def _is_binary_jpeg(dataset: DatasetReader, values: Pixels) -> bool:
    """Whether the values are 0 and 255 plus compression noise, which never reaches mid-grey."""
    is_jpeg = dataset.driver == "JPEG" or dataset.compression == Compression.jpeg
    return bool(is_jpeg and 255 in values and (abs(values - 127.5) > 16).all())


def _check_signature(tiles: MaskTiles, scale: float | None, options: MaskOptions) -> None:
    if not (expected := options.signature):
        return
    if scale and scale != expected.scale:
        raise RoadExtractError(
            f"The masks use different values: {expected.scale:g} in {expected.name} and {scale:g} in "
            f"{tiles.name}. Give the values that are road with --road-value."
        )
    if tiles.hue and expected.hue and tiles.hue != expected.hue:
        raise RoadExtractError(
            f"The masks use different colours in {expected.name} and {tiles.name}. "
            "Select the road colour with --band and --road-value."
        )


def _format_values(values: Pixels | list[float]) -> str:
    texts = [f"{value:.7g}" for value in values]
    return ", ".join(texts if len(texts) <= 12 else [*texts[:4], "...", *texts[-2:]]) or "nothing"
