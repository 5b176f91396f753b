"""Decoding of a box of a source's reduced grid into values and the declared validity mask."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader

from roadextract.geo.box import Box
from roadextract.scene.source import Source

CHUNK_PX = 1 << 22  # Maximum number of undecimated pixels in memory at once.
# Values of invalid pixels, by NumPy type kind. Black or white would trigger the search for a collar.
PLACEHOLDERS = {"u": 100, "f": 0.5}
MIN_VALID_VALUE = -9000  # Values such as -9999, -32768 and -3.4e38 are fill, declared or not.


class Pixels(NamedTuple):
    values: NDArray[Any]
    """The shape is (h, w, bands), and the type is uint8, uint16 or float32."""
    valid: NDArray[np.bool_]


def get_value_type(source: Source) -> tuple[np.dtype[Any], int]:
    """Return the dtype and band count of the output of `decode_box`."""
    if source.bands.paletted:
        return np.dtype(np.uint8), 3
    dtype = source.dtype if source.dtype in ("uint8", "uint16") else "float32"
    return np.dtype(dtype), len(source.bands.indexes)


def decode_box(source: Source, dataset: DatasetReader, box: Box) -> Pixels:
    """Read a box from the source's open dataset, averaging `source.step` pixels into each."""
    dtype, bands = get_value_type(source)
    out = Pixels(np.empty((*box.shape, bands), dtype), np.ones(box.shape, bool))
    rows, columns = source.step
    # `find_valid_pixels` restores small regions of a declared 0 or 255, so those keep their value.
    placeholder = int(source.nodata) if source.nodata in (0, 255) else PLACEHOLDERS[dtype.kind]
    if source.striped:
        height, width = max(1, CHUNK_PX // (box.shape[1] * rows * columns)), box.shape[1]
    else:
        height = width = max(1, int((CHUNK_PX / (rows * columns)) ** 0.5))
    for top in range(box.top, box.bottom, height):
        for left in range(box.left, box.right, width):
            part = Box(top, left, top + height, left + width).clip_to(box)
            requested = Box(part.top * rows, part.left * columns, part.bottom * rows, part.right * columns)
            available = requested.clip_to(Box(0, 0, *dataset.shape))
            values, valid = _read_window(source, dataset, available)
            if valid is not None and source.step != (1, 1):  # Only the valid pixels are averaged.
                valid_fraction = _average_blocks(valid.astype(np.float32), requested, part)
                valid_values = cv2.bitwise_and(values, values, mask=valid.view(np.uint8)).astype(np.float32)
                mean = (
                    _average_blocks(valid_values, requested, part).reshape(*part.shape, bands)
                    / valid_fraction.clip(1e-6)[..., None]
                )
                values, valid = mean if dtype == np.float32 else mean.round(), valid_fraction >= 0.5
            else:
                values = _average_blocks(values, requested, part).reshape(*part.shape, bands)
            out.values[part.get_slices(box)] = values
            if valid is not None:
                out.valid[part.get_slices(box)] = valid
                np.copyto(out.values[part.get_slices(box)], placeholder, where=~valid[..., None])
    return out


def _average_blocks(values: NDArray[Any], requested: Box, part: Box) -> NDArray[Any]:
    if requested.shape == part.shape:
        return values
    bottom_px, right_px = np.subtract(requested.shape, values.shape[:2]).tolist()
    if bottom_px or right_px:
        values = cv2.copyMakeBorder(values, 0, bottom_px, 0, right_px, cv2.BORDER_REPLICATE)
    return cv2.resize(values, part.shape[::-1], interpolation=cv2.INTER_AREA)


def _read_window(
    source: Source, dataset: DatasetReader, box: Box
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    bands = source.bands
    dtype = np.dtype(source.dtype) if bands.paletted else get_value_type(source)[0]
    indexes = [*bands.indexes, *([bands.alpha] if bands.alpha else [])]
    planes = dataset.read(indexes, window=box.window, out_dtype=dtype)
    # OpenCV interleaves bands faster than GDAL does.
    values = cv2.merge(list(planes)) if len(planes) > 1 else planes[0, ..., None]
    validity_masks = []
    if bands.alpha:
        validity_masks.append(_is_opaque(values[..., -1]))
        values = cv2.cvtColor(values, cv2.COLOR_RGBA2RGB) if len(indexes) == 4 else values[..., :1].copy()
    if source.masked:
        validity_masks.append(dataset.read_masks(bands.indexes[0], window=box.window) > 0)
    if source.nodata is not None:
        with np.errstate(over="ignore"):
            nodata = np.float32(source.nodata)
        validity_masks.append(_reduce_any_band(values != nodata))
    if bands.paletted:
        table = np.zeros((np.iinfo(dtype).max + 1, 4), np.uint8)
        colours = dataset.colormap(bands.indexes[0])
        table[list(colours)] = list(colours.values())
        rgba = table.view(np.uint32).ravel().take(values[..., 0]).view(np.uint8).reshape(*box.shape, 4)
        validity_masks.append(rgba[..., 3] > 0)
        values = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB)
    elif dtype == np.float32:
        invalid = ~((values > MIN_VALID_VALUE) & (values < 1e30))
        if invalid.any():
            values[invalid] = 0
            validity_masks.append(~_reduce_any_band(invalid))
    valid = np.logical_and.reduce(validity_masks) if validity_masks else None
    return values, None if valid is None or valid.all() else valid


def _reduce_any_band(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.logical_or.reduce([flags[..., band] for band in range(flags.shape[2])])


def _is_opaque(alpha: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the validity mask of an alpha band.

    Near infrared is often tagged as alpha, and must mask nothing. A band counts as alpha only if over 30 % of
    its non-zero pixels have the maximum value.
    """
    nonzero = alpha > 0
    sample = alpha[::3, ::3][nonzero[::3, ::3]]
    is_alpha = not len(sample) or np.mean(sample == sample.max()) > 0.3
    return nonzero if is_alpha else np.ones(alpha.shape, bool)
