"""Labels with named classes, in pixel coordinates: COCO, LabelMe and CVAT colour masks."""

import base64
import io
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from PIL import Image
from rasterio import features

from roadextract.errors import RoadExtractError

Classes = Mapping[str, Any]
"""Class names in lower case, each with its COCO category id or its CVAT colour."""

_BACKGROUND = {"background", "_background_", "__ignore__"}
_ROAD_LIKE = re.compile(r"(?<!rail)road|street|highway|motorway|track")


class Annotation(NamedTuple):
    """The labels of one image."""

    size: tuple[int, int]
    """The declared width and height, or zeros."""
    shapes: list[tuple[str, dict[str, Any]]]
    """Class names with their COCO annotations or LabelMe shapes."""

    def get_geometries(self, classes: Collection[str], path: Path) -> NDArray[np.object_]:
        """Return the valid lines and polygons of `classes`."""
        with _translate_parse_errors(path):
            parts = [part for name, shape in self.shapes if name in classes for part in _decode_shape(shape)]
        valid = shapely.make_valid(np.array(parts, object), method="structure", keep_collapsed=False)
        return valid[shapely.length(valid) > 0]


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OSError, shapely.GEOSException) as error:
        reason = f"missing key {error}" if isinstance(error, KeyError) else str(error).strip()
        raise RoadExtractError(
            f"Cannot read {path} as GeoJSON, COCO, LabelMe or CVAT labels: {reason}."
        ) from error


def read_annotations(path: Path) -> tuple[dict[str, Annotation], Classes]:
    """Return the annotations by image file name, and their classes. Both are empty for other files."""
    with _translate_parse_errors(path):
        content = json.loads(path.read_bytes()) if path.suffix.lower() == ".json" else {}
        if "shapes" in content:
            shapes = [(shape["label"].strip().lower(), shape) for shape in content["shapes"]]
            size = int(content.get("imageWidth") or 0), int(content.get("imageHeight") or 0)
            return {content["imagePath"]: Annotation(size, shapes)}, {name: None for name, _ in shapes}
        if not all(key in content for key in ("images", "annotations", "categories")):
            return {}, {}
        names = {category["id"]: category["name"].strip().lower() for category in content["categories"]}
        sizes = {i["id"]: (int(i.get("width") or 0), int(i.get("height") or 0)) for i in content["images"]}
        images = {image_id: Annotation(size, []) for image_id, size in sizes.items()}
        for shape in content["annotations"]:
            images[shape["image_id"]].shapes.append((names[shape["category_id"]], shape))
        # Roboflow also lists the supercategory as a category, without annotations.
        unused = {
            c.get("supercategory") for c in content["categories"] if c.get("supercategory") != c["name"]
        }
        unused = {name.lower() for name in unused if name}
        unused -= {name for image in images.values() for name, _ in image.shapes}
        classes = {name: category_id for category_id, name in names.items() if name not in unused}
        return {image["file_name"]: images[image["id"]] for image in content["images"]}, classes


def read_label_map(path: Path) -> Classes:
    """Read CVAT's labelmap.txt, whose lines are `name:R,G,B:parts:actions`."""
    with _translate_parse_errors(path):
        rows = re.findall(r"^([^#:\n]+):(\d+),(\d+),(\d+)", path.read_text("utf-8-sig"), re.MULTILINE)
    return {name.strip().lower(): tuple(map(int, colour)) for name, *colour in rows}


def read_colour_mask(path: Path, classes: Classes, road_classes: Collection[str]) -> Annotation:
    """Read the road classes of a mask that holds the colours of a label map, or its row indices."""
    with _translate_parse_errors(path), Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB"))
        values = {
            name: i if image.mode == "L" else colour for i, (name, colour) in enumerate(classes.items())
        }
    bitmaps = {name: (pixels == value).all(axis=2) for name, value in values.items()}
    if not np.any(list(bitmaps.values()), axis=0).all():
        raise RoadExtractError(
            f"{path} has values that are not in labelmap.txt. Give --road-value or --band."
        )
    return Annotation(image.size, [(name, {"bitmap": bitmaps[name]}) for name in road_classes])


def select_road_classes(classes: Classes, road_values: Sequence[float | str], path: Path) -> set[str]:
    """Return the classes in `road_values`, or else the only class, or else the only road-like class."""
    names = set(classes) - _BACKGROUND
    if road_values:
        requested = [value.strip().lower() if isinstance(value, str) else value for value in road_values]
        selected = {name for name in classes if name in requested or classes[name] in requested}
        if len(selected) == len(set(requested)):
            return selected
    elif len(names) <= 1:
        return names
    elif (selected := set(filter(_ROAD_LIKE.search, names))) in ({"road"}, {"roads"}):
        return selected
    raise RoadExtractError(
        f"The data set of {path} has the classes {', '.join(sorted(names))}. "
        "Give the names of the road classes with --road-value."
    )


def _decode_shape(shape: dict[str, Any]) -> list[shapely.Geometry]:
    if "bitmap" in shape:
        return _polygonise_bitmap(shape["bitmap"])
    if "category_id" in shape:
        if not (segmentation := shape.get("segmentation")):
            raise ValueError("a road annotation has no segmentation, and a bounding box is not a road")
        if isinstance(segmentation, dict):
            return _polygonise_bitmap(_decode_rle(segmentation["counts"], *segmentation["size"]))
        return [
            shapely.Polygon(np.asarray_chkfinite(ring, float).reshape(-1, 2))
            for ring in segmentation
            if len(ring) >= 6
        ]
    points = np.asarray_chkfinite(shape["points"], float)
    match shape.get("shape_type"):
        case "line" | "linestrip":
            return [shapely.LineString(points)]
        case "rectangle":
            return [shapely.box(*points.min(axis=0), *points.max(axis=0))]
        case "circle":
            return [shapely.Point(points[0]).buffer(math.dist(*points))]
        case "mask":
            bitmap = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"])))) > 0
            return _polygonise_bitmap(bitmap, *points[0].astype(int))
        case "point" | "points":
            return []
        case "polygon" | "oriented_rectangle" | None:
            return [shapely.Polygon(points)] if len(points) > 2 else []
    raise ValueError(f"unknown shape_type {shape['shape_type']!r}")


def _polygonise_bitmap(bitmap: NDArray[np.bool_], left: int = 0, top: int = 0) -> list[shapely.Geometry]:
    polygons = features.shapes(bitmap.astype(np.uint8), bitmap, transform=Affine.translation(left, top))
    return [shapely.geometry.shape(polygon) for polygon, _ in polygons]


def _decode_rle(counts: str | list[int], height: int, width: int) -> NDArray[np.bool_]:
    """Decode COCO run lengths, which are column-major and start with background.

    In a string, each is a signed little-endian base-32 number. Characters are offset by 48, and bit 5 marks a
    continuation. From the fourth, each number is the difference to the run length two positions earlier.
    """
    if isinstance(counts, str):
        numbers, counts = re.findall("[P-o]*[0-O]", counts), []
        for digits in numbers:
            value = sum((ord(digit) - 48) % 32 * 32**index for index, digit in enumerate(digits))
            value -= 32 ** len(digits) if digits[-1] >= "@" else 0
            counts.append(value + counts[-2] if len(counts) > 2 else value)
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T
