"""Routing on a network, fresh or read back from a file that may have been edited."""

import subprocess
import sys

import geopandas
import numpy as np
import osmnx
import pandas
import pytest
import shapely
from geopandas.testing import assert_geodataframe_equal
from shapely.ops import substring

import roadextract
from roadextract import RoadExtractError, RoadNetwork
from tests.mask_files import UTM, save_mask_file


@pytest.fixture
def network(tmp_path):
    """A through road, and a longer detour between its two junctions."""
    mask = np.zeros((200, 300), "uint8")
    mask[147:153] = mask[47:53, 77:223] = mask[47:153, 77:83] = mask[47:153, 217:223] = 1
    return roadextract.vectorize(save_mask_file(tmp_path / "mask.tif", mask), tmp_path / "roads.gpkg")


def measure_routes_m(network):
    """Return the route lengths from the west edge to the east edge, and in reverse."""
    graph = network.to_networkx()
    west, east = (osmnx.nearest_nodes(graph, *(UTM @ (x, 150))) for x in (0, 300))
    routes = (osmnx.shortest_path(graph, *ends, weight="length") for ends in ((west, east), (east, west)))
    return [osmnx.routing.route_to_gdf(graph, route)["length"].sum() for route in routes]


def test_osmnx_routes_both_ways(network):
    assert measure_routes_m(network) == pytest.approx([300, 300], abs=1)
    graph = network.to_networkx()
    assert graph.number_of_edges() == 8
    for u, _, line in graph.edges(data="geometry"):
        assert line.coords[0] == (graph.nodes[u]["x"], graph.nodes[u]["y"])
    assert osmnx.convert.to_undirected(graph).number_of_edges() == 4


def test_osmnx_adds_speeds_and_travel_times(network):
    graph = osmnx.add_edge_travel_times(osmnx.add_edge_speeds(network.to_networkx(), fallback=36))
    for *_, road in graph.edges(data=True):
        assert (road["highway"], road["travel_time"]) == ("road", pytest.approx(road["length"] / 10))


def test_highway_class_sets_travel_time(network):
    network.roads.assign(highway=["tertiary", "service", "primary_link", None]).to_file(
        network.files[0], layer="roads"
    )
    roads = [road for *_, road in RoadNetwork.open(network.files[0]).to_networkx().edges(data=True)]
    speeds = {road["highway"]: 3.6 * road["length"] / road["travel_time"] for road in roads}
    assert speeds == pytest.approx({"tertiary": 50, "service": 15, "primary_link": 60, "road": 30})


def test_saved_network_round_trips(network):
    saved = RoadNetwork.open(network.files[0])
    for layer in ("roads", "nodes", "coverage"):
        assert_geodataframe_equal(getattr(saved, layer), getattr(network, layer))
    assert saved.metadata == network.metadata
    assert saved.metadata["version"] == roadextract.__version__


def test_deleted_road_changes_route(network, tmp_path):
    roads = network.roads[(network.roads.length_m - 140).abs() > 2]
    roads.set_geometry([shapely.MultiLineString([line]) for line in roads.geometry], crs=roads.crs).to_file(
        tmp_path / "exported.gpkg"
    )
    edited = RoadNetwork.open(tmp_path / "exported.gpkg")
    assert measure_routes_m(edited) == pytest.approx([500, 500], abs=3)
    assert sorted(edited.nodes.degree) == [1, 1, 2, 2]
    assert list(edited.roads.edge_id) == list(roads.edge_id)
    assert list(edited.roads.u) == list(roads.u)


def test_split_and_added_roads_get_new_nodes(network):
    roads = network.roads
    longest = roads[roads.length_m > 300]
    first, second = (
        substring(longest.geometry.item(), *part, normalized=True) for part in ((0, 0.5), (0.5, 1))
    )
    drawn = geopandas.GeoDataFrame(
        geometry=[shapely.LineString([first.coords[-1], UTM @ (150, 10)])], crs=roads.crs
    )
    parts = [
        roads.drop(longest.index),
        longest.assign(geometry=first),
        longest.assign(geometry=second),
        drawn,
    ]
    pandas.concat([part.set_crs(roads.crs) for part in parts]).to_file(network.files[0], layer="roads")

    edited = RoadNetwork.open(network.files[0])
    assert sorted(edited.nodes.kind) == ["boundary"] * 2 + ["dead_end"] + ["junction"] * 3
    assert edited.roads.edge_id.is_unique
    assert edited.length_km == pytest.approx(network.length_km + 0.04, abs=0.001)
    assert_geodataframe_equal(edited.nodes[:4], network.nodes)


def test_empty_network_opens(tmp_path):
    roadextract.vectorize(
        save_mask_file(tmp_path / "mask.tif", np.zeros((50, 50), "uint8")), tmp_path / "roads.gpkg"
    )
    empty = RoadNetwork.open(tmp_path / "roads.gpkg")
    assert (empty.length_km, len(empty.to_networkx()), len(empty.coverage)) == (0, 0, 1)


def test_open_rejects_other_files(network, tmp_path):
    network.nodes.to_file(tmp_path / "points.gpkg")
    for name in ("mask.tif", "points.gpkg", "absent.gpkg"):
        with pytest.raises(RoadExtractError, match=name):
            RoadNetwork.open(tmp_path / name)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_full_disk_gives_one_line_error_and_no_output(network, tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000));"
        "from roadextract.cli import main; main()"
    )
    command = [sys.executable, "-Bc", script, "vectorize", "mask.tif", "-o", "full.gpkg", "-q"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "Cannot write full.gpkg" in line
    assert not list(tmp_path.glob("full*"))


def test_added_road_snaps_to_existing_road(network):
    drawn = shapely.LineString([UTM @ (150, 149.7), UTM @ (150, 100)])
    roads = network.roads.assign(bridged_m=10.0)
    pandas.concat([roads, geopandas.GeoDataFrame(geometry=[drawn], crs=roads.crs)]).to_file(
        network.files[0], layer="roads"
    )
    edited = RoadNetwork.open(network.files[0])
    assert edited.summary() | {"length_km": 0} == {
        "length_km": 0,
        "road_area_m2": pytest.approx(6 * 640, rel=0.02),
        "bridged_km": 0.04,
        "roads": 6,
        "nodes": 6,
        "components": 1,
    }
