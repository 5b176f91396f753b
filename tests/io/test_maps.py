"""Real-world map variants, each of which must yield the same two streets or raise a specific error."""

import bz2
import gzip
import json
import shutil
import struct
import zipfile

import geopandas
import numpy as np
import osmium
import pandas
import pyogrio
import pyproj
import pytest
import shapely
from osmium.osm import mutable

from roadextract.errors import RoadExtractError
from roadextract.io.highways import is_true_flag
from roadextract.io.layer import Layer
from roadextract.io.maps import read_map
from roadextract.io.vectors import VectorSource
from tests.directories import read_directory
from tests.file_server import serve_directory

UTM = pyproj.CRS.from_epsg(32633)
MAIN = shapely.LineString([(500000, 5000000), (500100, 5000000)])
SIDE = shapely.LineString([(500040, 5000000.2), (500040, 5000050)])
FAR = shapely.LineString([(500000, 5000500), (500700, 5000500)])


def make_frame(lines=(MAIN, SIDE), **fields):
    return geopandas.GeoDataFrame(fields, geometry=list(lines), crs=UTM)


def make_geojson(lines=(MAIN, SIDE), **fields):
    return json.loads(make_frame(lines, **fields).to_json(to_wgs84=True, drop_id=True))


def read_lengths_m(path, **source):
    return sorted(shapely.length(read_map(VectorSource(path, **source)).transform_geometries(UTM)).round(1))


def make_osm_xml(extra="", skip=()):
    xy = shapely.get_coordinates(make_frame().to_crs(4326).geometry)
    nodes = (f'<node id="{i}" lon="{x}" lat="{y}"/>' for i, (x, y) in enumerate(xy, 1) if i not in skip)
    way = '<way id="{0}"><nd ref="{0}"/><nd ref="{1}"/><tag k="highway" v="service"/></way>'.format
    return f'<osm version="0.6">{way(1, 2)}{way(3, 4)}{"".join(nodes)}{extra}</osm>'


@pytest.fixture
def server_url(tmp_path):
    with serve_directory(tmp_path) as host:
        yield f"http://{host}"


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "geojsonl", "shp", "fgb", "gml", "kml"])
def test_every_format_yields_noded_edges_and_is_unmodified(tmp_path, suffix):
    make_frame().to_file(path := tmp_path / f"map.{suffix}")
    (tmp_path / "map.xsd").unlink(missing_ok=True)
    before = read_directory(tmp_path)
    assert read_lengths_m(path) == [40, 50, 60]
    assert read_directory(tmp_path) == before


def test_edge_has_fid_and_fields_of_source_feature(tmp_path):
    make_frame((MAIN, MAIN.reverse(), SIDE), name=["a", "b", "c"]).to_file(tmp_path / "map.gpkg")
    columns = read_map(tmp_path / "map.gpkg", fields=["name"]).columns
    assert (columns["fid"].tolist(), columns["name"].tolist()) == ([1, 1, 3], ["a", "a", "c"])


@pytest.mark.parametrize("suffix", ["geojson", "geoparquet"])
@pytest.mark.parametrize(
    "classes",
    [
        [["footway", "service"], ["residential"], ["path", "steps"]],
        ["['footway', 'service']", "residential", "['path', 'steps']"],
        ["footway;service", "residential", "Footway"],
    ],
)
def test_class_list_is_road_if_any_class_is_road(tmp_path, suffix, classes):
    path, lines = tmp_path / f"map.{suffix}", (MAIN, SIDE, FAR)
    if suffix == "geojson":
        path.write_text(json.dumps(make_geojson(lines, highway=classes)))
    else:
        make_frame(lines, highway=classes, time=pandas.to_timedelta([1, 2, 3], "s")).to_parquet(path)
        assert read_lengths_m(path, where="highway LIKE '%service%'") == [100]
    assert read_map(path).columns["highway"].tolist() == ["service", "service", "residential"]
    assert read_map(path, paths=True).columns["is_path"].tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "fields",
    [
        *({"highway": ["primary", None, unbuilt]} for unbuilt in ("proposed", "construction", "razed")),
        {"highway": ["primary", "service", None], "waterway": [None, None, "river"]},
        {"fclass": ["primary", "service", "planned"]},
        {"highway": [None, "road", None], "fclass": ["primary", None, "planned"]},
        {"highway": ["primary", "service", None], "other_tags": [None, None, '"natural"=>"coastline"']},
        *({"MTFCC": ["S1400", "S1730", code]} for code in ("R1011", "H3010", "P0001")),
        {"subtype": ["road", "road", "rail"], "class": ["primary", "service", "standard_gauge"]},
        {"road_flags": [None, "['is_abandoned'], [0, 0.1]", "['is_under_construction']"]},
    ],
)
def test_unbuilt_ways_and_non_highways_are_dropped(tmp_path, fields):
    make_frame((MAIN, SIDE, FAR), **fields).to_file(tmp_path / "map.gpkg")
    lines = read_map(tmp_path / "map.gpkg", paths=True).geometries
    assert shapely.length(lines) == pytest.approx([40, 60, 50])


def test_class_selected_by_filter_is_road(tmp_path):
    make_frame((MAIN, SIDE, FAR), highway=["primary", "footway", "steps"]).to_file(
        path := tmp_path / "map.gpkg"
    )
    assert read_lengths_m(path) == read_lengths_m(path, where="highway <> 'footway'") == [100]
    assert read_lengths_m(path, where="highway IN ('primary', 'footway')") == [40, 50, 60]


@pytest.mark.parametrize(
    "where",
    [
        "construction IS NULL",
        "railway IS NULL OR railway <> 'tram'",
        "access = 'no' OR access = 'construction'",
        "access <> 'highway = ''construction'' '",
        "highway IS NOT NULL OR access = 'no'",
    ],
)
def test_filter_on_other_fields_admits_no_non_roads(tmp_path, where):
    fields = {"highway": ["primary", "construction", None], "railway": [None, None, "rail"]}
    make_frame((MAIN, SIDE, FAR), access="no", construction=None, **fields).to_file(
        path := tmp_path / "map.gpkg"
    )
    assert read_lengths_m(path, where=where) == [100]
    assert (
        read_lengths_m(path, where="railway IS NOT NULL")
        == read_lengths_m(path, where="railway = 'rail'")
        == [700]
    )


@pytest.mark.parametrize("encoding", ["object", "json", "hstore", "struct", "tiger"])
def test_footway_is_recognised_in_nested_tags_and_tiger_codes(tmp_path, encoding):
    tags = [{"highway": "primary", "bridge": "yes"}, {"highway": "footway"}, {"natural": "coastline"}]
    lines, path = (MAIN, SIDE, FAR), tmp_path / "map.gpkg"
    if encoding == "object":
        (path := tmp_path / "map.geojson").write_text(json.dumps(make_geojson(lines, tags=tags)))
    elif encoding == "struct":
        make_frame(lines, tags=tags).to_parquet(path := tmp_path / "map.parquet")
    elif encoding == "tiger":
        make_frame(lines, MTFCC=["S1100", "S1710", "P0002"], bridge=["yes", None, None]).to_file(path)
    else:
        hstores = [",".join(f'"{key}"=>"{value}"' for key, value in each.items()) for each in tags]
        make_frame(lines, tags=hstores if encoding == "hstore" else list(map(json.dumps, tags))).to_file(path)
    columns = read_map(path, fields=["bridge"], paths=True).columns
    assert (columns["is_path"].tolist(), columns["bridge"].tolist()) == ([False, True], ["yes", None])


def test_flag_is_true_only_for_known_values():
    assert all(map(is_true_flag, ["yes", "t", "1.0", "viaduct", "['no', 'yes']", "building_passage"]))
    assert not any(map(is_true_flag, ["", "no", "nee", "unknown", "n/a", "2", "-1", "nan", "no bridge"]))


def test_one_point_part_is_dropped_from_multilinestring(tmp_path):
    parts = [MAIN.wkb, struct.pack("<BIIdd", 1, 2, 1, 500000, 5000900), SIDE.wkb]
    wkb = np.array([struct.pack("<BII", 1, 5, 3) + b"".join(parts)], object)
    pyogrio.raw.write(tmp_path / "map.shp", wkb, [], [], geometry_type="MultiLineString", crs="EPSG:32633")
    assert read_lengths_m(tmp_path / "map.shp") == [40, 50, 60]


def test_truncated_character_does_not_break_filter_on_other_field(tmp_path):
    make_frame(name=["Łódź", "b"], lanes=[2, 1]).to_file(tmp_path / "map.shp")
    table = tmp_path / "map.dbf"
    table.write_bytes(table.read_bytes().replace("ź".encode(), b"\xc5 "))
    assert read_lengths_m(tmp_path / "map.shp", where="lanes = 2") == [100]


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_unknown_quoted_field_is_rejected(tmp_path, suffix):
    path, roads = tmp_path / f"map.{suffix}", make_frame(kind=["main", 'a "b"'])
    roads.to_parquet(path) if suffix == "parquet" else roads.to_file(path)
    assert read_lengths_m(path, where="""  "Kind" <> 'a "b"' """) == [100]
    with pytest.raises(RoadExtractError, match="fields are: kind"):
        read_lengths_m(path, where="\"knid\" <> 'main'")


@pytest.mark.parametrize("suffix", ["shp", "gpkg"])
def test_zipped_directory_is_read(tmp_path, suffix):
    (directory := tmp_path / "in" / "town").mkdir(parents=True)
    make_frame().to_file(directory / f"roads.{suffix}")
    path = shutil.make_archive(tmp_path / "town", "zip", tmp_path / "in")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"__MACOSX/town/._roads.{suffix}", "Finder metadata")
    assert read_lengths_m(path) == [40, 50, 60]


def test_gpx_tracks_and_kml_containers_are_merged(tmp_path):
    lines = [line.coords for line in make_frame().to_crs(4326).geometry]
    points = ["".join(f'<trkpt lon="{x}" lat="{y}"/>' for x, y in line) for line in lines]
    labels = "<name>first</name>", "<name>second</name>"
    tracks = "".join(map("<trk>{}<trkseg>{}</trkseg></trk>".format, labels, points))
    (tmp_path / "map.gpx").write_text(f'<gpx version="1.1">{tracks}</gpx>')
    folders = "".join(
        f"<Folder><name>{name}</name><Placemark>{label}<LineString><coordinates>"
        f"{' '.join(f'{x},{y}' for x, y in line)}</coordinates></LineString></Placemark></Folder>"
        for name, label, line in zip(("A &amp; B", "C"), labels, lines, strict=True)
    )
    (tmp_path / "map.kml").write_text(f"<kml><Document>{folders}</Document></kml>")
    for name in ("map.gpx", "map.kml"):
        assert read_lengths_m(tmp_path / name) == [40, 50, 60]
        assert len(set(read_map(tmp_path / name).columns["fid"])) == 2
        second = read_map(VectorSource(tmp_path / name, where="name = 'second'"))
        assert second.columns["fid"].tolist() == read_map(tmp_path / name).columns["fid"][-1:].tolist()
    assert read_lengths_m(tmp_path / "map.kml", layer="A & B") == [100]


def test_crs_option_supplies_missing_crs_and_never_overrides(tmp_path):
    make_frame(name=["a", "b"]).to_csv(tmp_path / "map.csv")
    make_frame().to_file(tmp_path / "map.dxf")
    (tmp_path / "map.geojson").write_text(make_frame().set_crs(None, allow_override=True).to_json())
    for name in ("map.csv", "map.dxf", "map.geojson"):
        assert read_lengths_m(tmp_path / name, crs="EPSG:32633") == [40, 50, 60]
        with pytest.raises(RoadExtractError, match=r"Give its CRS with .*map.*crs"):
            read_lengths_m(tmp_path / name, option="--map")
    make_frame().to_file(tmp_path / "map.gpkg")
    assert read_lengths_m(tmp_path / "map.gpkg", crs="EPSG:4326") == [40, 50, 60]


def corrupt_json(change):
    collection = make_geojson()
    change(collection, collection["features"][1])
    return json.dumps(collection)


SEQUENCE = "\n".join(map(json.dumps, make_geojson()["features"]))
GML = '<FeatureCollection xmlns:gml="http://www.opengis.net/gml/3.2" {}></FeatureCollection>'


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.osm", make_osm_xml("<remark> runtime error: Query timed out </remark>"), "Query timed out"),
        ("a.osm", make_osm_xml(skip=[4]), "lacks nodes of way 3"),
        ("a.geojson", corrupt_json(lambda doc, _: doc.update(exceededTransferLimit=True)), "its limit"),
        (
            "a.geojson",
            corrupt_json(lambda doc, _: doc.update(properties={"exceededTransferLimit": True})),
            "limit",
        ),
        ("a.geojson", corrupt_json(lambda _, row: row.update(type="Featur")), "type 'Featur'"),
        (
            "a.geojson",
            corrupt_json(lambda _, row: row["geometry"].update(type="Line")),
            "Unsupported geometry",
        ),
        ("a.geojson", json.dumps(make_geojson())[:-40], "Cannot read"),
        ("a.geojsonl", SEQUENCE[:-20], "invalid at record 2"),
        ("a.geojson", corrupt_json(lambda doc, _: doc.update(numberMatched=9, numberReturned=3)), "3 of 9"),
        ("a.csv", f'id,WKT\n1,"{MAIN.wkt}"\n2,"{SIDE.wkt[:-9]}', "unbalanced number of double-quotes"),
        ("a.csv", f"id;WKT\n1;{MAIN.wkt}\n2;{SIDE.wkt[:-9]}", "invalid WKT"),
        ("a.csv", f'id,WKT\n1,"{MAIN.wkt}"\n2', "last row is truncated"),
        ("a.gml", GML.format('numberMatched="9" numberReturned="3"'), "3 of 9"),
    ],
    ids=lambda value: value[-12:],
)
def test_incomplete_map_is_rejected(tmp_path, server_url, name, text, cause):
    (tmp_path / name).write_text(text)
    for path in (tmp_path / name, f"{server_url}/{name}"):
        with pytest.raises(RoadExtractError, match=cause):
            read_map(path)


@pytest.mark.parametrize("name", ["map.gml", "map.shp"])
def test_truncated_file_is_rejected(tmp_path, name):
    geopandas.GeoDataFrame.from_features(make_geojson(), crs=4326).to_file(path := tmp_path / name)
    assert len(read_map(path).geometries) == 3
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(RoadExtractError, match="Cannot read"):
        read_map(path)


@pytest.mark.parametrize("name", ["map.gml", "map.geojson"])
def test_gzipped_map_is_read_without_creating_sidecars(tmp_path, name):
    geopandas.GeoDataFrame.from_features(make_geojson(), crs=4326).to_file(tmp_path / name)
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    before = set(tmp_path.iterdir())
    assert len(read_map(path).geometries) == 3
    assert set(tmp_path.iterdir()) == before


def test_zipped_directory_is_read_from_signed_url(tmp_path, server_url):
    (tmp_path / "roads").mkdir()
    make_frame().to_file(tmp_path / "roads" / "map.shp")
    shutil.make_archive(tmp_path / "map", "zip", tmp_path, "roads")
    assert read_lengths_m(f"{server_url}/map.zip?sig=K3Y") == [40, 50, 60]


@pytest.mark.parametrize("suffix", ["osm", "osm.pbf"])
def test_incomplete_way_is_rejected_only_near_the_area(tmp_path, suffix):
    def write_extract(name, incomplete_way):
        with osmium.SimpleWriter(path := tmp_path / f"{name}.{suffix}") as writer:
            for node_id, location in enumerate(
                [*make_frame().to_crs(4326).get_coordinates().values, (16, 46)], 1
            ):
                writer.add_node(mutable.Node(id=node_id, location=tuple(location)))
            for way_id, nodes in enumerate([[1, 2], [3, 4], incomplete_way], 1):
                writer.add_way(mutable.Way(id=way_id, nodes=nodes, tags={"highway": "service"}))
        return path

    area = Layer("area", np.array([MAIN.buffer(100)]), UTM)
    assert len(read_map(write_extract("far", [5, 9]), near=area).geometries) == 3
    with pytest.raises(RoadExtractError, match="lacks nodes of way 3"):
        read_map(write_extract("near", [2, 4, 9]), near=area)


def test_overpass_query_is_read_from_url(tmp_path, server_url):
    lines = make_frame().to_crs(4326).geometry
    points = ("".join(f'<nd lon="{x}" lat="{y}"/>' for x, y in line.coords) for line in lines)
    ways = "".join(f'<way id="{i}">{nd}<tag k="highway" v="road"/></way>' for i, nd in enumerate(points, 1))
    (tmp_path / "interpreter").write_text(f'<?xml version="1.0"?><osm version="0.6">{ways}</osm>')
    assert read_lengths_m(f"{server_url}/interpreter?data=way[highway];out geom;&pad={'x' * 5000}") == [
        40,
        50,
        60,
    ]


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857"])
def test_map_across_antimeridian_is_contiguous(tmp_path, crs):
    lines = [
        [(179.999, 0), (-179.999, 0)],
        [(-179.9995, 0), (-179.9995, 0.001)],
        [(-179.999, 0), (-179.998, 0)],
    ]
    geopandas.GeoSeries(map(shapely.LineString, lines), crs=4326).to_crs(crs).to_file(tmp_path / "map.gpkg")
    roads = read_map(tmp_path / "map.gpkg")
    assert shapely.length(roads.transform_geometries("EPSG:3832")).round().tolist() == [167, 56, 111, 111]
    west = Layer("scene", np.array([shapely.box(-180.01, -0.01, -179.99, 0.01)]), pyproj.CRS("EPSG:4326"))
    assert (
        shapely.within(roads.select_near(west).reproject_to_match(west).geometries, west.geometries[0]).sum()
        == 4
    )


def test_shapefile_without_attribute_table_is_rejected(tmp_path):
    make_frame(highway=["primary", "footway"]).to_file(tmp_path / "map.shp")
    (tmp_path / "map.dbf").unlink()
    with pytest.raises(RoadExtractError, match=r"map\.dbf is missing"):
        read_map(tmp_path / "map.shp")


def test_bzip2_extract_is_read(tmp_path):
    (tmp_path / "map.osm.bz2").write_bytes(bz2.compress(make_osm_xml().encode()))
    assert read_lengths_m(tmp_path / "map.osm.bz2") == [40, 50, 60]
