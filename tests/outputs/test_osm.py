"""OpenStreetMap XML output, validated with osmium-tool and Routino if they are installed."""

import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import osmium
import pytest

from roadextract.io.tables import Table
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.vector import write_layers
from tests.drawn_maps import MAIN, georeference_lines, save_extract, save_map, save_run
from tests.scenes import save_raster
from tests.support import run_command, run_failing_command

SOUTH, LINK = [(0, 50), (400, 50)], [(100, 50), (100, 200)]
needs_osm_programs = pytest.mark.skipif(
    not (shutil.which("osmium") and shutil.which("planetsplitter")), reason="needs osmium-tool and routino"
)


def parse_osm(path):
    """Return the root, and each way's nodes, tags and attributes by its id."""
    root = ElementTree.parse(path).getroot()
    ways = {
        int(way.get("id")): (
            [int(node.get("ref")) for node in way.iter("nd")],
            {tag.get("k"): tag.get("v") for tag in way.iter("tag")},
            way.attrib,
        )
        for way in root.iter("way")
    }
    return root, ways


def run_update(map_path, roads, **columns):
    diff, output = map_path.with_name("diff.gpkg"), map_path.with_name("updated.osm")
    run_command(
        "compare",
        save_run(map_path.with_name("roads.gpkg"), roads, **columns),
        map_path,
        "-o",
        diff,
        "--overwrite",
    )
    run_command("update", map_path, diff, "-o", output, "--accept", "rank > 0", "--overwrite")
    return output


@pytest.fixture(params=[".osm", ".osm.pbf"])
def extract(request, tmp_path):
    ways = [
        ([(0, 200), (100, 200), (400, 200)], {"highway": "residential", "name": "A &amp; B"}),
        (SOUTH, {"highway": "residential"}),
        ([(0, 120), (400, 120)], {"highway": "primary", "bridge": "yes", "layer": "1"}),
        ([(0, 160), (400, 160)], {"highway": "footway"}),
        ([(0, 300), (400, 300)], {"waterway": "river"}),
    ]
    path = save_extract(tmp_path / "map.osm", ways)
    if request.param == ".osm.pbf":
        with osmium.SimpleWriter(tmp_path / "map.osm.pbf") as writer:
            osmium.apply(path, writer)
    return tmp_path / f"map{request.param}"


def test_new_ways_share_nodes_with_the_extract(extract):
    root, ways = parse_osm(
        run_update(extract, [MAIN, SOUTH, LINK], highway=["road", "road", "service"], width_m=[7, 7, 4.04])
    )
    assert root.get("upload") == "false"
    assert [ways[way][1] for way in (-1, -2)] == [{"highway": "service", "width": "4"}] * 2
    new_nodes = set(ways[-1][0] + ways[-2][0])
    assert len(new_nodes) == 3
    # The first way already has a node at the junction. The bridge and the river are not joined.
    old = {
        way: (len(nodes), len(new_nodes & set(nodes)), attributes.get("action"))
        for way, (nodes, _, attributes) in ways.items()
        if way > 0
    }
    assert old == {
        10: (3, 1, None),
        20: (3, 1, "modify"),
        30: (2, 0, None),
        40: (3, 1, "modify"),
        50: (2, 0, None),
    }
    assert (ways[10][1]["name"], ways[20][2]["version"]) == ("A & B", "3")


def test_second_update_preserves_modify_actions(tmp_path):
    first = run_update(
        save_extract(tmp_path / "map.osm", [(line, {"highway": "service"}) for line in (MAIN, SOUTH)]),
        [MAIN, SOUTH, LINK],
    )
    root, ways = parse_osm(
        run_update(first.rename(tmp_path / "edited.osm"), [MAIN, SOUTH, LINK, [(100, 120), (300, 120)]])
    )
    ids = [node.get("id") for node in root.iter("node")]
    assert len(ids) == len(set(ids)) == 8
    assert [ways[way][2].get("action") for way in (10, 20)] == ["modify"] * 2
    (newest,) = ways.keys() - {10, 20, -1}
    assert ways[-1][0][1] in ways[newest][0]


@needs_osm_programs
def test_routino_routes_over_added_road(extract, tmp_path):
    output = run_update(extract, [MAIN, SOUTH, LINK])
    subprocess.run(["osmium", "check-refs", "-r", output], check=True)
    # Routino rejects negative ids.
    subprocess.run(["osmium", "renumber", output, "-o", output := tmp_path / "positive.osm"], check=True)
    subprocess.run(["planetsplitter", "--prune-none", "--sort-ram-size=16", output], cwd=tmp_path, check=True)
    start, end = georeference_lines([[(390, 50), (390, 200)]]).to_crs(4326)[0].coords
    waypoints = f"--lon1={start[0]}", f"--lat1={start[1]}", f"--lon2={end[0]}", f"--lat2={end[1]}"
    options = "--transport=motorcar", "--shortest", "--output-text-all", "--output-stdout"
    route = subprocess.run(
        ["routino-router", *waypoints, *options], cwd=tmp_path, check=True, capture_output=True, text=True
    )
    assert float(route.stdout.splitlines()[-1].split("\t")[6]) == pytest.approx(0.73, abs=0.02)


def test_map_without_ids_is_written_in_full_with_upload_never(tmp_path):
    map_path = save_map(tmp_path / "map.gpkg", [MAIN, SOUTH], name=['<"a">\x07', None], lit=[True, False])
    root, ways = parse_osm(run_update(map_path, [MAIN, SOUTH, LINK]))
    assert (root.get("upload"), len(ways), len(list(root.iter("node")))) == ("never", 5, 6)
    assert ways[-1][1] == {"highway": "road", "name": '<"a">', "lit": "yes", "change": "cut"}


def test_width_and_surface_are_tagged_only_where_measured(tmp_path):
    lines, output = georeference_lines([MAIN, SOUTH]), VectorOutput(tmp_path / "roads.osm", ["roads"])
    columns = {"width_m": np.array([6.04, np.nan]), "surface": np.array([None, "unpaved"])}
    with output.stage_files(inputs=[], overwrite=False) as stage:
        write_layers(output, stage, {"roads": Table("LineString", lines.to_numpy(), columns)}, lines.crs, {})
    assert [tags for _, tags, _ in parse_osm(output.path)[1].values()] == [
        {"highway": "road", "width": "6"},
        {"highway": "road", "surface": "unpaved"},
    ]


def test_vectorize_writes_ways_that_share_their_junction(tmp_path):
    mask = np.zeros((200, 200), "uint8")
    mask[97:103] = mask[:, 97:103] = 1
    arguments = (
        "vectorize",
        save_raster(tmp_path / "mask.tif", mask),
        "-o",
        tmp_path / "roads.osm",
        "--overwrite",
    )
    run_command(*arguments)
    run_command(*arguments)
    root, ways = parse_osm(tmp_path / "roads.osm")
    assert (root.get("upload"), sorted(ways)) == ("false", [-4, -3, -2, -1])
    assert len(set.intersection(*(set(nodes) for nodes, _, _ in ways.values()))) == 1
    assert all(
        tags["highway"] and float(tags["width"]) == pytest.approx(6, abs=1) for _, tags, _ in ways.values()
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mask.tif", "roads.osm"]
    assert "must end in" in run_failing_command(
        "compare", tmp_path / "roads.osm", tmp_path / "roads.osm", "-o", tmp_path / "d.osm"
    )
