"""Reads the built roads of any line layer as deduplicated, noded edges."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from roadextract.io.highways import CLASS_FIELDS, classify_ways
from roadextract.io.layer import Layer
from roadextract.io.vectors import VectorSource, read_layer

log = logging.getLogger(__name__)


def read_map(
    source: VectorSource | str | Path,
    *,
    fields: Sequence[str] = (),
    near: Layer | None = None,
    paths: bool = False,
    noded: bool = True,
) -> Layer:
    """Read a file's roads in its own CRS, processed by `clean_map`.

    The columns are `fid` (each edge's source feature), `is_path`, `highway` if the map has classes, and
    those of `fields` that exist. Features far from the layer `near` are dropped. If `noded` is false, the
    lines keep their original geometry, including duplicates.
    """
    source = VectorSource.from_argument(source)
    bounds = near.compute_padded_bounds("EPSG:4326") if near and near.crs else None
    layer = read_layer(source, "lines", fields=("fid", *CLASS_FIELDS, *fields), bounds=bounds)
    layer.check_degrees()
    clean = clean_map if noded else select_built_ways
    layer = clean(layer.select_near(near) if near else layer, paths=paths, where=source.where)
    requested = {"fid", "highway", "is_path", *fields}
    return replace(layer, columns={name: v for name, v in layer.columns.items() if name in requested})


def clean_map(layer: Layer, *, paths: bool = False, where: str | None = None) -> Layer:
    """Return the `select_built_ways` of a layer, noded by `node_ways`."""
    return node_ways(select_built_ways(layer, paths=paths, where=where))


def node_ways(layer: Layer) -> Layer:
    """Return classified ways as the edges of a graph, each with the columns of its line.

    Edges that meet have equal coordinates there. Polygons and points pass through, after the edges.
    """
    from roadextract.geo.noding import node_lines  # SciPy is slow to import, and most commands read no map.

    is_line, is_path = shapely.get_dimensions(layer.geometries) == 1, layer.columns["is_path"]
    if not is_line.any():
        return layer
    feature_ids, to_metres = layer.columns.get("fid", np.arange(len(is_line))), layer.make_metric_converter()
    geometries, rows = [], []
    # Node roads and paths separately, so that road edges do not depend on whether paths are included.
    for indexes in (np.flatnonzero(is_line & ~is_path), np.flatnonzero(is_line & is_path)):
        edges, line_index = node_lines(layer.geometries[indexes], feature_ids[indexes], to_metres)
        geometries.append(edges)
        rows.append(indexes[line_index])
    return replace(
        layer.take_rows(np.concatenate([*rows, np.flatnonzero(~is_line)])),
        geometries=np.concatenate([*geometries, layer.geometries[~is_line]]),
    )


def select_built_ways(layer: Layer, *, paths: bool = True, where: str | None = None) -> Layer:
    """Drop unbuilt ways according to `CLASS_FIELDS`, and add the columns `highway` and `is_path`.

    Paths such as footways are kept only if `paths` is true. A class that `where` selects is a road.
    """
    highway, kind = classify_ways(layer.columns, len(layer.geometries), where)
    columns = layer.columns | {"is_path": kind == "path"} | ({} if highway is None else {"highway": highway})
    kept = (kind == "road") | (columns["is_path"] & paths)
    if not kept.all():
        role = "roads or paths" if paths else "roads"
        log.info("Not read as %s, because of their class: %d lines of %s.", role, (~kept).sum(), layer.path)
    return replace(layer, columns=columns).take_rows(kept)
