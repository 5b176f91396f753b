"""Pixelwise comparison of two class index masks."""

from pathlib import Path

from numpy.typing import NDArray
from rasterio.io import DatasetReader

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.io.georeference import check_same_pixels
from roadextract.io.names import redact_name
from roadextract.io.raster import guard_raster_read, open_raster
from roadextract.metrics.pixel import ClassCounts
from roadextract.metrics.scores import Scores

_STRIP_PX = 1 << 22


def score_classes(truth: str | Path, proposal: str | Path, class_count: int, ignore: int | None) -> Scores:
    with open_raster(truth) as true_file, open_raster(proposal) as proposed_file:
        check_same_pixels(true_file, proposal, proposed_file.shape, proposed_file.transform)
        nodata = true_file.nodata or 0  # A declared value that is also a class number is that class.
        if ignore is None and nodata % 1 == 0 and not 0 <= nodata < class_count:
            ignore = int(nodata)
        counts, strip_height = ClassCounts(), max(1, _STRIP_PX // true_file.width)
        full_box = Box(0, 0, *true_file.shape)
        for top in range(0, full_box.bottom, strip_height):
            strip = Box(top, 0, top + strip_height, full_box.right).clip_to(full_box)
            true, proposed = (
                _read_class_indexes(f, strip, class_count, ignore) for f in (true_file, proposed_file)
            )
            counts += ClassCounts.from_arrays(true, proposed, class_count, ignore)
    return Scores(classes=counts)


def _read_class_indexes(file: DatasetReader, box: Box, class_count: int, ignore: int | None) -> NDArray:
    with guard_raster_read(file.name):
        bands = file.read(window=box.window)
    name, values = redact_name(file.name), bands[0]
    if len(bands) > 2 and (bands[1:3] != values).any():
        raise RoadExtractError(f"{name} holds colours. With --classes, give one band of class numbers.")
    invalid = ((values < 0) | (values >= class_count) | (values % 1 != 0)) & (values != ignore)
    if invalid.any():
        raise RoadExtractError(
            f"{name} holds {values[invalid][0]:g}, which is no class from 0 to {class_count - 1}. "
            "Raise --classes, or exclude that value with --ignore."
        )
    return values
