"""Ground truth of an image, from a mask or a vector layer, for both training and scoring."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize

from roadextract.errors import RoadExtractError
from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.geo.regrid import Regrid, project_outline, reproject_points, to_pixels
from roadextract.io.georeference import check_same_pixels, is_georeferenced, read_grid
from roadextract.io.maps import CLASS_FIELDS, clean_map
from roadextract.io.raster import open_raster
from roadextract.io.vectors import Layer, VectorSource, read_layer
from roadextract.labels.annotations import read_colour_mask, select_road_classes
from roadextract.labels.centrelines import Centrelines, make_footprint_layer, make_grid_layer
from roadextract.labels.layouts import Sample
from roadextract.masks.options import MaskOptions
from roadextract.masks.reader import MaskRaster, add_signature, open_mask
from roadextract.masks.resample import make_working_grid, widen_thin_lines

LINE_WIDTH_M = 7.0  # Lines are drawn as wide as in Massachusetts Roads.


class Truth(Protocol):
    def read_box(self, grid: Grid, box: Box) -> NDArray[np.uint8]:
        """Return uint8 labels: 0 for background, MAX_PROBABILITY_U8 for road, NO_DATA if unlabelled."""


class MaskTruth:
    """Labels from a mask file. `grid` is the file's own, on which pixels are scored."""

    def __init__(self, mask: MaskRaster) -> None:
        self._mask, self.grid = mask, mask.file_grid

    def read_mask(self, box: Box) -> NDArray[np.uint8]:
        """1 for road, 0 for background, or NO_DATA, in a box of `grid`."""
        return self._mask.read_mask(box, self._mask.threshold)

    def extract_centrelines(self) -> Centrelines:
        """Trace the mask without bridging gaps, which are assumed to be real."""
        return Centrelines.from_raster(self._mask, self._mask.name, self._mask.threshold)

    def read_box(self, grid: Grid, box: Box) -> NDArray[np.uint8]:
        regrid = Regrid(self._mask.grid, grid, box)
        if regrid.source_box.empty:
            return np.full(box.shape, NO_DATA, np.uint8)
        labels = self._mask.read_box(regrid.source_box)
        unknown = regrid.resample_pixels(labels, cv2.INTER_NEAREST, outside=NO_DATA) == NO_DATA
        labels %= NO_DATA
        if not regrid.exact:
            labels = widen_thin_lines(labels, grid.gsd_m / self._mask.grid.gsd_m)
        return np.where(unknown, np.uint8(NO_DATA), regrid.resample_pixels(labels, cv2.INTER_LINEAR))


class VectorTruth:
    """Lines rasterised at `LINE_WIDTH_M`, and polygons. Pixels beyond `near_m` are unlabelled."""

    def __init__(self, source: VectorSource | Layer, image: Grid, near_m: float | None = None) -> None:
        layer = source
        if not isinstance(layer, Layer):
            layer = clean_map(read_layer(layer, fields=("fid", *CLASS_FIELDS)), where=layer.where)
        self.grid, self._coverage = image, make_footprint_layer(image, str(layer.path))
        roads = layer.take_rows(shapely.get_dimensions(layer.geometries) > 0).reproject_to_match(
            self._coverage
        )
        self.shapes = roads.geometries  # They are in the image's CRS.
        self.highway = roads.columns.get("highway", np.full(len(self.shapes), None))
        if len(layer.geometries) and not len(self.shapes):
            raise RoadExtractError(f"{layer.path} holds only points. Roads are lines or polygons.")
        self._near_m, self._tree = near_m, shapely.STRtree(self.shapes)
        if len(self.shapes) and not len(self._tree.query(image.footprint, "intersects")):
            raise RoadExtractError(f"The roads of {layer.path} all lie outside the imagery. Check its CRS.")

    @property
    def lines(self) -> NDArray[np.object_]:
        return self.shapes[shapely.get_dimensions(self.shapes) == 1]

    def read_mask(self, box: Box) -> NDArray[np.uint8]:
        """1 for road and 0 for background, in a box of the image's grid."""
        return self.read_box(self.grid, box) // MAX_PROBABILITY_U8

    def extract_centrelines(self) -> Centrelines:
        """Return the lines directly, or trace the rasterised labels if any road is a polygon."""
        name = str(self._coverage.path)
        if len(self.lines) == len(self.shapes):
            return Centrelines(make_grid_layer(self.grid, self.lines, name), self._coverage)
        return Centrelines.from_raster(_LabelRaster(self, make_working_grid(self.grid)), name, 0.5)

    def read_box(
        self,
        grid: Grid,
        box: Box,
        *,
        width_m: float = LINE_WIDTH_M,
        highways: Collection[str] | None = None,
        near_m: float | None = None,
    ) -> NDArray[np.uint8]:
        """Draw the roads of `highways`, or all, `width_m` wide. `near_m` overrides the instance's."""
        near_m = near_m or self._near_m
        padded_box = box.expand_by(math.ceil((width_m + (near_m or 0)) / min(grid.pixel_m)))
        footprint = grid.crop_to(padded_box).footprint
        outline = shapely.transform(footprint, lambda xy: reproject_points(xy, grid.crs, self.grid.crs))
        nearby = [i for i in self._tree.query(outline) if highways is None or self.highway[i] in highways]
        # Ground metres along the grid's axes, in which a buffer is isotropic.
        shapes = shapely.transform(
            self.shapes[nearby],
            lambda xy: to_pixels(grid, reproject_points(xy, self.grid.crs, grid.crs)) * grid.pixel_m,
        )
        to_metres = Affine.scale(*grid.pixel_m) @ Affine.translation(box.left, box.top)

        def rasterise_polygons(polygons: NDArray[Any]) -> NDArray[np.bool_]:
            polygons = polygons[~shapely.is_empty(polygons)]
            if not len(polygons):
                return np.zeros(box.shape, bool)
            return rasterize(polygons, box.shape, transform=to_metres, dtype="uint8") > 0

        half_widths = np.where(shapely.get_dimensions(shapes) == 1, width_m / 2, 0)
        labels = rasterise_polygons(shapely.buffer(shapes, half_widths)) * np.uint8(MAX_PROBABILITY_U8)
        if near_m is not None:
            # Flat caps, because a road may continue beyond the end of its line.
            near = rasterise_polygons(shapely.buffer(shapes, half_widths + near_m, cap_style="flat"))
            labels[~near & (labels == 0)] = NO_DATA
        return labels


@dataclass(frozen=True)
class _LabelRaster:
    """Labels on a grid of square pixels, for graph extraction."""

    truth: Truth
    grid: Grid
    binary = True

    def read_box(self, box: Box) -> NDArray[np.uint8]:
        return self.truth.read_box(self.grid, box)


def resolve_mask_options(samples: Iterable[Sample], options: MaskOptions) -> MaskOptions:
    """Return options that apply one encoding to all masks of a data set."""
    paths = (sample.labels for sample in samples if not (sample.vector or _has_class_names(sample, options)))
    return add_signature(options, paths)


def _has_class_names(sample: Sample, options: MaskOptions) -> bool:
    """Whether labels are selected by class name. Options for pixel values override a CVAT label map."""
    is_numeric = options.scale or options.band or not all(isinstance(v, str) for v in options.road_values)
    return bool(sample.annotation or (sample.classes and not is_numeric))


def _read_annotated_roads(sample: Sample, image: Grid, options: MaskOptions) -> Layer:
    road_classes = select_road_classes(sample.classes, options.road_values, sample.labels)
    annotation = sample.annotation or read_colour_mask(sample.labels, sample.classes, road_classes)
    if annotation.size not in ((image.width, image.height), (0, 0)):
        raise RoadExtractError(
            f"{sample.labels} describes an image of {annotation.size[0]} x {annotation.size[1]} pixels, "
            f"but {sample.image} is {image.width} x {image.height}."
        )
    shapes = shapely.transform(annotation.get_geometries(road_classes, sample.labels), image.to_map)
    return make_grid_layer(image, shapes, str(sample.labels))


@contextmanager
def open_truth(
    sample: Sample,
    image: Grid,
    scratch: Path | None = None,
    masks: MaskOptions | None = None,
    crs: str | None = None,
) -> Iterator[MaskTruth | VectorTruth]:
    """Open the labels of an image with the grid `image`. A mask without georeferencing uses that grid."""
    masks = masks or MaskOptions()
    if _has_class_names(sample, masks):
        yield VectorTruth(_read_annotated_roads(sample, image, masks), image)
        return
    if sample.vector:
        yield VectorTruth(VectorSource(sample.labels, crs=crs), image)
        return
    grid = image
    with open_raster(sample.labels) as file:
        if image.crs and is_georeferenced(file, crs):
            grid = read_grid(file, crs)
        else:
            check_same_pixels(file, sample.image, image.box.shape)
    if not project_outline(grid, image).intersection(shapely.box(*image.box.bounds)).area:
        raise RoadExtractError(f"{sample.labels} does not intersect {sample.image}. Check its CRS.")
    with open_mask(sample.labels, masks, grid=grid, scratch=scratch) as mask:
        yield MaskTruth(mask)
