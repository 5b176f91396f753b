"""Converts OpenStreetMap XML from Overpass and JOSM to a PBF that GDAL reads completely.

GDAL silently drops a way unless its nodes precede it as separate elements. It also reads elements that
an editor has marked as deleted.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from roadextract.errors import RoadExtractError
from roadextract.io.vector_source import VectorSource

# Osmium also ignores JOSM's `action` attribute.
_DELETED = re.compile(rb"""<([nwr])(?=[^>]*\saction=["']delete)[^>]*\sid=["'](-?\d+)""")
Bounds = tuple[float, ...] | None
_OVERPASS_FAILURE = re.compile(rb"<remark>\s*(runtime error[^<]*)")


def is_openstreetmap(source: VectorSource) -> bool:
    return source.name.lower().endswith((".osm", ".pbf"))


def convert_osm_xml(path: Path, pbf_path: Path, name: str, bounds: Bounds = None) -> None:
    """Write `path` to `pbf_path` with nodes, ways and relations in that order. Errors refer to it as `name`.

    A highway with missing nodes is rejected, unless its known nodes are outside `bounds`, as at the border
    of an extract.
    """
    xml = path.read_bytes()
    if failure := _OVERPASS_FAILURE.search(xml):
        raise RoadExtractError(
            f"{name} is incomplete. Overpass stopped with "
            f"{failure[1].decode(errors='replace').strip()!r}. Download it again."
        )
    try:
        _convert_elements(xml, pbf_path, name, bounds)
    except RuntimeError as error:
        raise RoadExtractError(f"Cannot read {name} as OpenStreetMap XML: {error}.") from error


def check_complete_ways(path: str, name: str, bounds: Bounds) -> None:
    """Reject a PBF file with an incomplete highway in `bounds`. GDAL shortens or drops those silently."""
    import osmium

    reader = osmium.FileProcessor(path, osmium.osm.NODE | osmium.osm.WAY)
    reader.with_locations("sparse_file_array")  # A temporary file, since a country's nodes exceed memory.
    reader.with_filter(osmium.filter.EntityFilter(osmium.osm.WAY))
    factory = osmium.geom.WKBFactory()
    for way in reader.with_filter(osmium.filter.KeyFilter("highway")):
        assert isinstance(way, osmium.osm.Way)
        try:
            factory.create_linestring(way)  # This checks the nodes faster than a loop in Python.
        except (osmium.InvalidLocationError, RuntimeError):
            points = [(node.lon, node.lat) for node in way.nodes if node.location.valid()]
            _check_way(way, points, name, bounds)


def _check_way(way: Any, points: list[tuple[float, float]], name: str, bounds: Bounds) -> None:
    """Raise if `way` has nodes besides its known `points`, unless those lie outside `bounds` (degrees)."""
    west, south, east, north = bounds or (-180, -90, 180, 90)
    is_near = not points or any((x - west) % 360 <= east - west and south <= y <= north for x, y in points)
    if len(points) < len(way.nodes) and is_near:
        raise RoadExtractError(
            f"{name} is incomplete: it lacks nodes of way {way.id}. "
            "Download or extract it with complete ways."
        )


def read_elements(source: Any, kind: Literal["NODE", "WAY", "RELATION"]) -> Iterable[Any]:
    """Iterate over the elements of `kind` in a file or buffer. Each is valid only until the next is read."""
    import osmium

    return osmium.FileProcessor(source, getattr(osmium.osm, kind))


def _convert_elements(xml: bytes, pbf_path: Path, name: str, bounds: Bounds) -> None:
    import osmium
    from osmium.osm import mutable

    source = osmium.io.FileBuffer(xml, "osm")
    seen = {(kind.decode(), int(element_id)) for kind, element_id in _DELETED.findall(xml)}
    generated_ids: dict[tuple[int, int], int] = {}
    coordinates = {}

    def mark_seen(kind: str, element_id: int) -> bool:
        is_unseen = (kind, element_id) not in seen
        seen.add((kind, element_id))
        return is_unseen

    def get_node_id(node: osmium.osm.NodeRef) -> int:
        return node.ref or generated_ids.setdefault((node.x, node.y), -1 - len(generated_ids))

    with osmium.SimpleWriter(pbf_path) as writer:
        for node in read_elements(source, "NODE"):
            if node.location.valid() and mark_seen("n", node.id):
                coordinates[node.id] = node.lon, node.lat
                writer.add_node(node)
        for way in read_elements(source, "WAY"):
            for point in way.nodes:  # Overpass's `out geom` inlines coordinates, sometimes without ids.
                if point.location.valid() and mark_seen("n", get_node_id(point)):
                    coordinates[get_node_id(point)] = point.lon, point.lat
                    writer.add_node(mutable.Node(id=get_node_id(point), location=point.location))
        for way in read_elements(source, "WAY"):
            if mark_seen("w", way.id):
                nodes = [get_node_id(point) for point in way.nodes]
                writer.add_way(way.replace(nodes=nodes))
                if "highway" in way.tags:
                    _check_way(way, [coordinates[n] for n in nodes if n in coordinates], name, bounds)
        for relation in read_elements(source, "RELATION"):
            if mark_seen("r", relation.id):
                writer.add_relation(relation)
