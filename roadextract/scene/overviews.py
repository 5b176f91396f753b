"""Selection of an overview level. GDAL does not update overviews when a file's pixels are rewritten."""

import logging
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.io import DatasetReader
from rasterio.windows import Window

from roadextract.io.names import is_remote, redact_name
from roadextract.io.raster import open_raster

log = logging.getLogger(__name__)

SAMPLE_SIZE_PX = 32
SAMPLE_SPACING_PX = 128
MAX_SAMPLES_PER_AXIS = 8
# Maximum mean difference of a sample, as a fraction of its standard deviation.
MAX_RELATIVE_DIFFERENCE = 0.2
ROUNDING_TOLERANCE = 0.02  # Fraction of the mean value; it covers lossy compression of flat areas.


def select_overview(
    dataset: DatasetReader, path: str, layer: str | None, band: int, max_factor: float
) -> int | None:
    """Return the coarsest level within `max_factor`, or None if there is none or it is stale."""
    level = max((i for i, factor in enumerate(dataset.overviews(band)) if factor <= max_factor), default=None)
    has_sidecar = any(file.lower().endswith((".ovr", ".aux", ".rrd")) for file in dataset.files)
    # JPEG and JPEG 2000 decode their levels from the image data. Remote samples would each cost requests.
    if level is None or (not has_sidecar and (dataset.driver.startswith("JP") or is_remote(path))):
        return level
    with open_raster(path, layer, overview_level=level) as overview:
        scale_y, scale_x = np.divide(dataset.shape, overview.shape)
        size = min(SAMPLE_SIZE_PX, *overview.shape)
        for top, left in product(*(_space_samples(side, size) for side in overview.shape)):
            window = Window(left * scale_x, top * scale_y, size * scale_x, size * scale_y)
            expected = _read_sample(dataset, band, window)
            actual = _read_sample(overview, band, Window(left, top, size, size))
            if are_samples_different(expected, actual):
                log.warning("The overviews of %s differ from its pixels, and are ignored.", redact_name(path))
                return None
    return level


def are_samples_different(expected: NDArray[Any], actual: NDArray[Any]) -> bool:
    """Compare block means, which are insensitive to the resampling method and to lossy compression."""
    means = [
        cv2.resize(x.astype(np.float32), (4, 4), interpolation=cv2.INTER_AREA) for x in (expected, actual)
    ]
    tolerance = MAX_RELATIVE_DIFFERENCE * expected.std() + ROUNDING_TOLERANCE * abs(expected.mean())
    return bool(np.abs(means[0] - means[1]).mean() > tolerance)


def _space_samples(side_px: int, size_px: int) -> list[int]:
    count = min(max(2, side_px // SAMPLE_SPACING_PX), MAX_SAMPLES_PER_AXIS)
    return [(2 * index + 1) * (side_px - size_px) // (2 * count) for index in range(count)]


def _read_sample(dataset: DatasetReader, band: int, window: Window) -> NDArray[np.float32]:
    values = dataset.read(band, window=window.round_offsets().round_lengths(), masked=True)
    return np.nan_to_num(values.filled(0).astype(np.float32))
