"""Writes roads as OpenStreetMap XML, standalone or merged into a copy of an extract."""

import mmap
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely
from numpy.typing import NDArray

from roadextract.geo.ragged import Floats
from roadextract.io.layer import Layer
from roadextract.io.osm import read_elements

Coordinate = tuple[int, int]
Columns = Mapping[str, NDArray[Any]]

MAX_WAY_NODES = 2000  # The OpenStreetMap API's limit.
_SCALE = 10**7  # OpenStreetMap stores coordinates as integer multiples of 1e-7 degrees.
_START_TAG = re.compile(rb"""<(osm|node|way|relation)(\s(?:[^>"'/]+|"[^"]*"|'[^']*')*+)|</osm>""")
_ID = re.compile(rb"""\sid=["'](-?\d+)""")
_NODE_REFERENCE = re.compile(rb"\s*</?nd\b[^>]*>")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def build_road_tags(columns: Columns) -> dict[str, NDArray[Any]]:
    """Return the tags of extracted roads. A null or NaN value gives no tag."""
    tags = {name: columns[name] for name in ("highway", "surface") if name in columns}
    return tags | ({"width": columns["width_m"].astype(float).round(1)} if "width_m" in columns else {})


def write_osm(path: Path, roads: Layer, *, upload: str = "false") -> None:
    """Write lines as new ways that share a node wherever they share a vertex. Their columns are the tags.

    With `upload` "false" JOSM asks for confirmation before an upload; "never" disables uploading.
    """
    roads = roads.to_crs("EPSG:4326")
    ends = np.cumsum(shapely.get_num_coordinates(roads.geometries))
    lines = np.split(shapely.get_coordinates(roads.geometries), ends)[:-1]
    elements = _NewElements({}, first_id=-1)
    elements.add_ways(lines, roads.columns)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write(f'<osm version="0.6" upload="{upload}" generator="roadextract">\n  ')
        file.writelines([*elements.format_nodes(), *elements.format_ways(), "</osm>\n"])


def write_updated_extract(
    path: Path,
    xml_path: Path,
    pbf_path: Path,
    added: Sequence[Floats],
    tags: Columns,
    touched: Mapping[int, Floats],
) -> None:
    """Copy the XML of an extract byte for byte, except for the new ways and the ways that gain a node.

    Args:
        path: The file to write.
        xml_path: The extract as XML.
        pbf_path: The same extract as PBF, from which node coordinates are read.
        added: The vertices of each new way.
        tags: The tags of the new ways.
        touched: By id, the vertices of each way that a new way joins, including the junctions.
    """
    old_nodes, coordinates = _read_ways(pbf_path, touched.keys())
    node_ids = {coordinates[n]: n for nodes in old_nodes.values() for n in nodes if n in coordinates}
    with xml_path.open("rb") as source, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as xml:
        lowest_id = min(map(int, re.findall(rb"""\sid=["'](-\d+)""", xml)), default=0)
        elements = _NewElements(node_ids, lowest_id - 1)
        new_nodes = {i: _insert_new_nodes(old_nodes[i], coordinates, touched[i], elements) for i in old_nodes}
        elements.add_ways(added, tags)
        changed = {way_id: nodes for way_id, nodes in new_nodes.items() if nodes != old_nodes[way_id]}
        with path.open("wb") as file:
            file.writelines(_edit_xml(xml, elements, changed))


def _edit_xml(xml: Any, elements: "_NewElements", changed: Mapping[int, list[int]]) -> Iterator[bytes]:
    """Yield the edited document. New elements keep Osmium's sort order: by type, with negative ids first."""
    pending = [(0, elements.format_nodes()), (1, elements.format_ways())]
    position = 0
    for tag in _START_TAG.finditer(xml):
        yield xml[position : tag.start()]
        position, name, text = tag.end(), tag[1], tag[0]
        if name == b"osm":
            is_protected = re.search(rb"""\supload=["']never""", text)
            yield text if is_protected else _set_attribute(text, b"upload", b"false")
            continue
        rank = (b"node", b"way", b"relation", None).index(name)
        element_id = int(match[1]) if (match := _ID.search(text)) else 0
        while pending and (pending[0][0], 0) < (rank, element_id):
            yield "".join(pending.pop(0)[1]).encode("ascii", "xmlcharrefreplace")
        # JOSM requires a version. The server rejects a change to an outdated one, so 1 is safe.
        if element_id > 0 and b"version=" not in text:
            text = _set_attribute(text, b"version", b"1")
        if name == b"way" and element_id in changed:
            position = xml.find(b"</way>", tag.end())
            children = _NODE_REFERENCE.sub(b"", xml[tag.end() + 1 : position])
            references = _format_references(changed[element_id]).encode()
            text = _set_attribute(text, b"action", b"modify") + b">" + references + children
        yield text
    yield xml[position:]


def _set_attribute(start_tag: bytes, name: bytes, value: bytes) -> bytes:
    return re.sub(rb"""\s%b=["'][^"']*["']""" % name, b"", start_tag) + b' %b="%b"' % (name, value)


class _NewElements:
    """New nodes and ways, with negative ids. Nodes are deduplicated by coordinate."""

    def __init__(self, existing_ids: dict[Coordinate, int], first_id: int) -> None:
        self._node_ids, self._first_id = existing_ids, first_id
        self._nodes: list[Coordinate] = []
        self._ways: list[tuple[list[int], str]] = []

    def get_node_id(self, coordinate: Coordinate) -> int:
        if coordinate not in self._node_ids:
            self._node_ids[coordinate] = self._first_id - len(self._nodes)
            self._nodes.append(coordinate)
        return self._node_ids[coordinate]

    def add_ways(self, lines: Sequence[Floats], tags: Columns) -> None:
        texts = {key: list(map(_format_tag_value, column.tolist())) for key, column in tags.items()}
        for index, line in enumerate(lines):
            nodes = [node for node, _ in groupby(map(self.get_node_id, _list_coordinates(line)))]
            way_tags = {"highway": "road"} | {k: v[index] for k, v in texts.items() if v[index]}
            text = "".join(f"\n    <tag k={quoteattr(k)} v={quoteattr(v)}/>" for k, v in way_tags.items())
            for start in range(0, len(nodes) - 1, MAX_WAY_NODES - 1):
                self._ways.append((nodes[start : start + MAX_WAY_NODES], text))

    def format_nodes(self) -> Iterator[str]:
        for index, (x, y) in enumerate(self._nodes):
            yield f'<node id="{self._first_id - index}" lat="{y / _SCALE:.7f}" lon="{x / _SCALE:.7f}"/>\n  '

    def format_ways(self) -> Iterator[str]:
        for index, (nodes, tags) in enumerate(self._ways):
            yield f'<way id="{self._first_id - index}">{_format_references(nodes)}{tags}\n  </way>\n  '


def _format_references(nodes: Sequence[int]) -> str:
    return "".join(f'\n    <nd ref="{node}"/>' for node in nodes)


def _list_coordinates(line: Floats) -> list[Coordinate]:
    lonlat = line[:, :2] - np.round(line[:, :1] / 360) * [360, 0]
    return list(map(tuple, np.rint(lonlat * _SCALE).astype(np.int64).tolist()))


def _format_tag_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or value != value:
        return ""
    return _CONTROL.sub("", str(value).removesuffix(".0") if isinstance(value, float) else str(value))[:255]


def _read_ways(extract: Path, way_ids: Collection[int]) -> tuple[dict[int, list[int]], dict[int, Coordinate]]:
    """Return the node ids of each of the ways `way_ids`, and the coordinates of those nodes."""
    ways = (way for way in read_elements(extract, "WAY") if way.id in way_ids)
    way_nodes = {way.id: [node.ref for node in way.nodes] for way in ways}
    node_ids = {node for nodes in way_nodes.values() for node in nodes}
    nodes = (node for node in read_elements(extract, "NODE") if node.id in node_ids)
    return way_nodes, {node.id: (node.location.x, node.location.y) for node in nodes}


def _insert_new_nodes(
    old_nodes: list[int], coordinates: Mapping[int, Coordinate], line: Floats, elements: _NewElements
) -> list[int]:
    """Return a way's nodes, with a new one for each vertex of `line` that lies between two of them."""
    result, pending = [], old_nodes[::-1]
    for coordinate, _ in groupby(_list_coordinates(line)):
        pending_count = len(pending)
        while pending and coordinates.get(pending[-1], coordinate) == coordinate:
            result.append(pending.pop())
        if pending_count == len(pending):
            result.append(elements.get_node_id(coordinate))
    return result + pending[::-1]
