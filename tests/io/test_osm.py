import numpy as np
import pytest
import shapely

from roadextract.io.vectors import read_geometries


def test_openstreetmap_reader_returns_only_highways(tmp_path):
    nodes = "".join(f'<node id="{i}" lat="45.{i}" lon="15"/>' for i in (1, 2, 3))
    ways = "".join(
        f'<way id="{i}"><nd ref="{i}"/><nd ref="{i + 1}"/><tag k="{key}" v="x"/></way>'
        for i, key in ((1, "waterway"), (2, "highway"))
    )
    (tmp_path / "map.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{nodes}{ways}</osm>')
    (line,) = read_geometries(tmp_path / "map.osm", None, "lines")
    assert line.bounds == pytest.approx((15, 45.2, 15, 45.3))


def format_way(number, points, extra=""):
    return f'<way id="{number}" {extra}>{points}<tag k="highway" v="é&amp;"/></way>'


def format_nodes(*numbers):
    return "".join(f'<node id="{number}" lat="45.{abs(number)}" lon="15"/>' for number in numbers)


NODE_REFS = '<nd ref="1"/><nd ref="2"/>'


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (format_nodes(-1, -2) + format_way(-1, '<nd ref="-1"/><nd ref="-2"/>'), 1),
        (format_nodes(2, 1) + format_way(1, NODE_REFS) + format_way(2, NODE_REFS, "action='delete'"), 1),
        ("".join(format_way(number, NODE_REFS) for number in range(1, 4)) + format_nodes(2, 1, 2), 3),
        (format_way(1, '<nd ref="1" lat="45.1" lon="15"/><nd lat="45.2" lon="15"/>'), 1),
    ],
    ids=["drawn in an editor", "deleted in an editor", "ways first", "out geom"],
)
def test_openstreetmap_xml_is_read_completely_in_any_order(tmp_path, body, count):
    (tmp_path / "map.osm").write_text(f'<osm version="0.6">{body}</osm>', encoding="utf-8")
    bounds = shapely.bounds(read_geometries(tmp_path / "map.osm", None, "lines"))
    assert len(bounds) == count
    assert np.allclose(bounds, (15, 45.1, 15, 45.2))
