"""The two grids of a scene: the working grid for inference, and the output grid for the mask."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine

from roadextract.errors import RoadExtractError
from roadextract.geo.grid import Grid
from roadextract.geo.regrid import find_integer_shift, get_enclosing_box, project_outline
from roadextract.scene.source import Source

# Relative tolerance within which pixels count as square and as having the model's resolution.
SNAP_TOLERANCE = 0.02


def plan_grids(sources: Sequence[Source], resolution_m: float) -> tuple[Grid, Grid]:
    """Return the working grid, which has square ground pixels, and the output grid.

    The output grid is the sources' grid if they are all aligned, and otherwise the working grid.
    """
    modal_crs = Counter(source.grid.crs for source in sources).most_common(1)[0][0]
    reference = next(source for source in sources if source.grid.crs == modal_crs)
    native = _span_sources(reference.grid, sources)
    # Deriving it from the reduced grid avoids resampling if that already has the target pixel size.
    working = _fit_grid(_make_square_grid(_span_sources(reference.reduced, sources), resolution_m), sources)
    aligned = all(
        source.grid.crs == modal_crs
        and find_integer_shift(
            ~native.transform @ native.wrap_transform(source.grid), max(source.grid.box.shape)
        )
        for source in sources
    )
    return working, native if aligned else working


def _compute_extent(base_grid: Grid, sources: Sequence[Source]) -> tuple[float, ...]:
    """Return the bounds of all sources in the pixel coordinates of `base_grid`."""
    edges = shapely.bounds([project_outline(source.grid, base_grid) for source in sources])
    for source, bounds in zip(sources, edges, strict=True):
        if not np.isfinite(bounds).all():
            raise RoadExtractError(f"{source.name} lies too far from the other files. Run it separately.")
    return (*edges[:, :2].min(0).tolist(), *edges[:, 2:].max(0).tolist())


def _span_sources(base_grid: Grid, sources: Sequence[Source]) -> Grid:
    """Crop or extend `base_grid` to the bounding box of all sources."""
    return base_grid.crop_to(get_enclosing_box(_compute_extent(base_grid, sources)))


def _fit_grid(base_grid: Grid, sources: Sequence[Source]) -> Grid:
    """Scale `base_grid`, by under one pixel in total, so that its bounds equal those of the sources."""
    left, top, right, bottom = _compute_extent(base_grid, sources)
    width, height = max(1, round(right - left)), max(1, round(bottom - top))
    fit = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    if shift := find_integer_shift(fit, max(width, height)):
        fit = Affine.translation(*shift[::-1])
    return Grid(base_grid.crs, base_grid.transform @ fit, width, height)


def _make_square_grid(grid: Grid, resolution_m: float) -> Grid:
    """Return a square-pixel grid aligned with the file's rows, so a rotated scene needs no extra windows."""
    centre = np.array([[grid.width, grid.height]]) / 2
    width_m, height_m = grid.pixel_m
    diagonal_m = grid.distance_calculator.measure_distance_m(
        grid.to_map(centre - 0.5), grid.to_map(centre + 0.5)
    )[0]
    # By the law of cosines, each row is offset by this many columns.
    shear = (diagonal_m**2 - width_m**2 - height_m**2) / (2 * width_m**2)
    shear = shear if abs(shear) * width_m / height_m > SNAP_TOLERANCE else 0.0
    scales = resolution_m / np.array([width_m, np.sqrt(height_m**2 - (shear * width_m) ** 2)])
    if np.abs(scales - 1).max() <= SNAP_TOLERANCE:
        scales = np.ones(2)
    transform = grid.transform
    if transform.determinant > 0:  # A south-up file would give the model a mirrored image.
        transform, shear = transform @ Affine(1, 0, 0, 0, -1, grid.height), -shear
    transform = transform @ Affine(1, -shear, 0, 0, 1, 0) @ Affine.scale(*scales.tolist())
    return Grid(grid.crs, transform, 1, 1)
