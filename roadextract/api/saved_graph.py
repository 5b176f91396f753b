"""Rebuilds the graph of a saved, possibly edited network from its line geometries."""

from pathlib import Path

import numpy as np
import shapely
from rasterio.crs import CRS

from roadextract.geo.grid import DistanceCalculator
from roadextract.graph.roads import UNKNOWN, RoadGraph, classify_nodes, measure_lengths_m, rank_components
from roadextract.io.layer import Layer
from roadextract.io.maps import read_map
from roadextract.io.vectors import VectorSource, find_run_layer, read_layer

_SAVED_FIELDS = ("edge_id", "u", "v", "width_m", "confidence", "bridged_m", "highway")


def read_graph(path: Path, layer: str | None) -> RoadGraph:
    """Rebuild the graph from its lines, keeping the saved ids and attributes that are still valid."""
    roads = read_map(VectorSource(path, layer), fields=_SAVED_FIELDS)
    nodes, coverage = (_read_sibling(path, name, roads) for name in ("nodes", "coverage"))
    lines = roads.geometries

    def get_column(name: str) -> np.ndarray:
        values = roads.columns.get(name)  # A third-party map may have a text field of this name.
        is_number = values is not None and values.dtype.kind in "iuf"
        return np.asarray(values, float) if is_number else np.full(len(lines), np.nan)

    endpoints = shapely.get_coordinates(shapely.get_point(lines[:, None], [0, -1]))
    node_xy, endpoint_node = np.unique(endpoints, axis=0, return_inverse=True)
    u, v = endpoint_node.reshape(-1, 2).T
    saved_id, on_boundary = np.full(len(node_xy), np.nan), np.zeros(len(node_xy), bool)
    saved_id[endpoint_node.ravel()] = np.column_stack([get_column("u"), get_column("v")]).ravel()
    if nodes is not None and {"node_id", "kind"} <= nodes.columns.keys():
        # Both parts of a split line inherit its u and v, so the nodes layer takes precedence.
        row, node = shapely.STRtree(shapely.points(node_xy)).query(nodes.geometries, "intersects")
        matched_ids = nodes.columns["node_id"].astype(float)[row]
        saved_id[np.isin(saved_id, matched_ids)] = np.nan
        saved_id[node] = matched_ids
        on_boundary[node] = nodes.columns["kind"][row] == "boundary"
    node_id = _assign_unique_ids(saved_id)
    order = np.argsort(node_id)

    crs = CRS.from_wkt(roads.crs.to_wkt()) if roads.crs else None
    length_m = measure_lengths_m(lines, DistanceCalculator(crs))
    degree, kind = classify_nodes(u, v, on_boundary)
    coverage_parts = [] if coverage is None else coverage.geometries.tolist()
    classes = roads.columns.get("highway", [None] * len(lines))
    # Distribute a split road's `bridged_m` over its parts, in proportion to their lengths.
    feature_index = np.unique(roads.columns["fid"], return_inverse=True)[1]
    return RoadGraph(
        crs=crs,
        coverage=shapely.MultiPolygon([part for part in coverage_parts if isinstance(part, shapely.Polygon)]),
        lines=lines,
        edge_id=_assign_unique_ids(get_column("edge_id")),
        u=node_id[u],
        v=node_id[v],
        component=rank_components(u, v, len(node_xy), length_m),
        length_m=length_m,
        width_m=get_column("width_m"),
        highway=np.array([name if name and isinstance(name, str) else UNKNOWN for name in classes], object),
        confidence=get_column("confidence"),
        bridged_m=get_column("bridged_m") * (length_m / np.bincount(feature_index, length_m)[feature_index]),
        node_xy=node_xy[order],
        node_id=node_id[order],
        degree=degree[order],
        kind=kind[order],
    )


def _read_sibling(path: Path, name: str, roads: Layer) -> Layer | None:
    """Read the run's layer `name`, if it exists, in the CRS of `roads`."""
    source = find_run_layer(path, name)
    layer = read_layer(source, fields=("node_id", "kind")) if source else None
    return layer.reproject_to_match(roads) if layer and layer.crs else layer


def _assign_unique_ids(saved_ids: np.ndarray) -> np.ndarray:
    """Return `saved_ids`, with missing and duplicate values replaced by new ids."""
    needs_id = np.ones(len(saved_ids), bool)
    needs_id[np.unique(saved_ids, return_index=True)[1]] = False
    needs_id |= np.isnan(saved_ids)
    ids = np.where(needs_id, -1, saved_ids).astype(np.intp)
    ids[needs_id] = ids.max(initial=-1) + 1 + np.arange(needs_id.sum())
    return ids
