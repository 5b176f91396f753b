"""The `compare` command, on synthetic networks with known differences."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import geopandas
import matplotlib
import numpy as np
import pandas
import pyogrio
import pyproj
import pytest
import shapely
from matplotlib import pyplot

import roadextract
from examples.draw_town import CORNER, CRS
from roadextract.metrics.centreline import CentrelineCounts
from tests.drawn_maps import MAIN, georeference_lines, make_winding_grid, save_map, save_run
from tests.scenes import save_raster, write_pixelwise_model
from tests.support import run_command, run_failing_command

matplotlib.use("agg")
LAYERS = ("new", "missing", "matched", "inferred")


def run_compare(roads, mapped, *options):
    output = roads.with_name("diff.gpkg")
    result = run_command("compare", roads, mapped, "-o", output, "--overwrite", *options)
    layers = {name: geopandas.read_file(output, layer=name) for name in LAYERS}
    for name, layer in layers.items():
        assert layer.crs == pyogrio.read_info(roads, layer="roads")["crs"]
        assert layer.is_valid.all()
        assert result[f"{name}_km"] == pytest.approx(
            layer.to_crs(CRS).length.sum() / 1000, abs=2e-3, rel=1e-3
        )
    return layers


@pytest.fixture
def compare_lines(tmp_path):
    def compare(extracted_lines, map_lines, *options, **columns):
        georeference_lines(map_lines).to_file(tmp_path / "map.gpkg")
        return run_compare(
            save_run(tmp_path / "roads.gpkg", extracted_lines, **columns), tmp_path / "map.gpkg", *options
        )

    return compare


def sum_lengths_m(layers):
    return [layers[name].length_m.sum() for name in LAYERS]


@pytest.mark.parametrize(("seed", "crs", "map_crs"), [(0, CRS, 4326), (1, 4326, 3857), (2, 3857, 2249)])
def test_changes_are_found_in_a_shifted_map_in_any_crs(tmp_path, seed, crs, map_crs):
    rng = np.random.default_rng(seed)
    lines = make_winding_grid(rng)
    status = rng.choice(["kept", "new", "missing"], len(lines), p=[0.7, 0.15, 0.15])
    shifted = lines + 3 * np.array([np.cos(seed), np.sin(seed)])
    # The result must not depend on the direction or the splits of the map's lines.
    pieces = [part[::-1] for line in shifted[status != "new"] for part in (line[:2], line[1:])]
    georeference_lines(pieces).to_crs(map_crs).to_file(tmp_path / "map.shp")
    roads = save_run(tmp_path / "roads.gpkg", lines[status != "missing"], (0, 0, 800, 800), crs)
    layers = {name: layer.to_crs(CRS) for name, layer in run_compare(roads, tmp_path / "map.shp").items()}
    for name in ("new", "missing"):
        counts = CentrelineCounts.from_lines(
            georeference_lines(shifted[status == name]).values, layers[name].geometry.values
        )
        assert counts.recall > 0.97
        assert counts.precision > 0.97
    assert layers["matched"].length.sum() == pytest.approx(
        georeference_lines(lines[status == "kept"]).length.sum(), rel=0.01
    )
    assert layers["matched"].length.min() > 6
    ends = shapely.get_point(layers["new"].explode().geometry.to_numpy()[:, None], [0, -1]).ravel()
    distance_m = shapely.distance(georeference_lines(pieces).union_all(), ends)
    assert (distance_m < 1e-3).sum() >= layers["new"].joins.sum() > 0
    assert not ((distance_m > 1e-3) & (distance_m < 6)).any()


@pytest.mark.parametrize("degrees", [90, 45, 30, 12])
def test_crossing_lines_do_not_match(compare_lines, degrees):
    half_line = 150 * np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    layers = compare_lines([MAIN], [[200 - half_line, 200 + half_line]])
    assert sum_lengths_m(layers) == pytest.approx([400, 300, 0, 0], abs=0.5)
    assert len(layers["new"]) == len(layers["missing"]) == 1


def test_tolerance_is_in_metres(compare_lines):
    parallel_line = np.add(MAIN, (0, 8))
    assert sum_lengths_m(compare_lines([MAIN], [parallel_line])) == pytest.approx([400, 400, 0, 0], abs=0.5)
    assert sum_lengths_m(compare_lines([MAIN], [parallel_line], "--tolerance", 9)) == pytest.approx(
        [0, 0, 400, 0], abs=0.5
    )


def test_extension_of_mapped_road_starts_at_its_dangle(compare_lines):
    layers = compare_lines([MAIN], [[(0, 202), (250, 202)]])
    (line,) = layers["new"].explode().geometry
    assert line.coords[0] == tuple(np.add((250, 202), CORNER))
    assert sum_lengths_m(layers) == pytest.approx([150, 0, 250, 0], abs=1)


def test_candidates_are_connected_snapped_and_ranked_with_driveways_last(compare_lines):
    second = [(0, 300), (400, 300)]
    main = [[(a, 200), (b, 200)] for a, b in ((0, 50), (50, 150), (150, 250), (250, 330), (330, 400))]
    driveway, stub, link = [(50, 200), (50, 150)], [(330, 200), (330, 192)], [(150, 200), (150, 300)]
    fork = [[(250, 200), (250, 160)], [(250, 160), (230, 130)], [(250, 160), (270, 130)]]
    isolated = [(100, 50), (130, 50)]
    layers = compare_lines(
        [*main, second, driveway, stub, link, *fork, isolated], np.add([MAIN, second], (0, 3))
    )
    new = layers["new"]
    assert list(new.kind) == ["link", "branch", "isolated", *["driveway"] * 3]
    assert (list(new["rank"]), list(new.joins)) == ([1, 2, 3, 4, 5, 6], [2, 1, 0, 1, 0, 0])
    assert list(new.length_m) == pytest.approx([100, 40, 30, 50, 36, 36], abs=0.5)
    assert list(new.bounds.maxy - CORNER[1]) == pytest.approx([303, 203, 53, 203, 163, 163], abs=0.1)
    assert shapely.is_simple(new.explode().geometry.values).all()


def test_missing_is_clipped_to_coverage_and_has_map_fid(compare_lines):
    outside, border, across = [(500, 0), (500, 400)], [(2, 0), (2, 150)], [(300, -900), (300, 900)]
    missing = compare_lines([MAIN], [MAIN, outside, border, across])["missing"]
    assert (list(missing.map_fid), list(missing.length.round())) == ([4], [400])


def test_two_runs_are_compared_inside_both_coverages(tmp_path):
    later = save_run(tmp_path / "later.gpkg", [MAIN, [(50, 0), (50, 150)], [(300, 0), (300, 150)]])
    lines = [[(100, 201), (600, 201)], [(200, 250), (200, 350)], [(500, 250), (500, 350)]]
    earlier = save_run(tmp_path / "earlier.gpkg", lines, (100, 0, 600, 400), 4326)
    assert sum_lengths_m(run_compare(later, earlier)) == pytest.approx([150, 100, 300, 0], abs=1)
    far = save_run(tmp_path / "far.gpkg", lines, (500, 0, 600, 400))
    assert "do not intersect" in run_failing_command("compare", later, far, "-o", tmp_path / "x.gpkg")


@pytest.mark.parametrize("command", ["vectorize", "predict"])
def test_bridged_gap_is_inferred(tmp_path, command):
    mask = np.zeros((400, 400), "uint8")
    mask[197:203] = 255
    mask[:, 100:107] = 0
    model = ("--model", write_pixelwise_model(tmp_path / "model", 20, -10)) if command == "predict" else ()
    image_path = save_raster(tmp_path / "in.tif", np.dstack([mask.clip(40, 220)] * 3) if model else mask)
    run_command(command, image_path, "-o", tmp_path / "r.gpkg", *model)
    georeference_lines([[(0, -202), (400, -202)]]).to_file(tmp_path / "map.gpkg")
    layers = run_compare(tmp_path / "r.gpkg", tmp_path / "map.gpkg")
    assert sum_lengths_m(layers) == pytest.approx([0, 0, 393, 7], abs=1.5)
    assert layers["inferred"].centroid.x.item() - CORNER[0] == pytest.approx(103.5, abs=1)
    (tmp_path / "r.mask.tif" if model else image_path).unlink()
    assert sum_lengths_m(run_compare(tmp_path / "r.gpkg", tmp_path / "map.gpkg")) == pytest.approx(
        [0, 0, 0, 400], abs=1
    )


def test_compare_reads_only_highways_of_osm_extract(tmp_path):
    ways = {"highway=primary": 200, "highway=track": 100, "highway=footway": 50, "waterway=river": 300}
    to_degrees, nodes, way_xml = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True).transform, "", ""
    for way, (tag, y) in enumerate(ways.items(), 1):
        for end in (0, 1):
            lon, lat = to_degrees(CORNER[0] + 400 * end, CORNER[1] + y)
            nodes += f'<node id="{2 * way + end}" lon="{lon}" lat="{lat}"/>'
        key, value = tag.split("=")
        ends = f'<nd ref="{2 * way}"/><nd ref="{2 * way + 1}"/>'
        way_xml += f'<way id="{way}0">{ends}<tag k="{key}" v="{value}"/></way>'
    (tmp_path / "map.osm").write_text(f'<?xml version="1.0"?><osm version="0.6">{nodes}{way_xml}</osm>')
    layers = run_compare(save_run(tmp_path / "r.gpkg", [MAIN, [(0, 300), (400, 300)]]), tmp_path / "map.osm")
    assert sum_lengths_m(layers) == pytest.approx([400, 400, 400, 0], abs=1)
    assert (layers["missing"].map_fid.item(), layers["missing"].highway.item()) == (20, "track")


def test_layer_and_filter_options_accept_special_characters(tmp_path):
    name = 'd\'été "<&" 1'
    mapped = tmp_path / "l'été & co.gpkg"
    lines = geopandas.GeoDataFrame(
        {"name": [name, "b"]}, geometry=georeference_lines([MAIN, [(0, 50), (400, 50)]])
    )
    lines.to_file(mapped, layer=name)
    lines.to_file(mapped, layer="rivers")
    roads = save_run(tmp_path / "r.gpkg", [MAIN, [(0, 300), (400, 300)]], confidence=[0.9, 0.4])
    assert "--map-layer" in run_failing_command("compare", roads, mapped, "-o", tmp_path / "x.gpkg")
    options = "--map-layer", name, "--map-where", "name <> 'b'", "--roads-where", "confidence > 0.5"
    assert sum_lengths_m(run_compare(roads, mapped, *options)) == pytest.approx([0, 0, 400, 0], abs=0.5)


def test_empty_input_gives_empty_layers_with_geometry_types(compare_lines, tmp_path):
    assert sum_lengths_m(compare_lines([MAIN], [[(900, 0), (900, 50)]])) == pytest.approx(
        [400, 0, 0, 0], abs=0.5
    )
    assert sum_lengths_m(compare_lines([MAIN], [MAIN], "--roads-where", "fid < 0")) == pytest.approx(
        [0, 400, 0, 0], abs=0.5
    )
    assert not any(
        sum_lengths_m(compare_lines([MAIN], [MAIN], "--roads-where", "fid < 0", "--map-where", "fid < 0"))
    )
    kinds = dict(pyogrio.list_layers(tmp_path / "diff.gpkg"))
    assert [kinds[name] for name in LAYERS] == ["MultiLineString", *["LineString"] * 3]


def test_api_accepts_road_network_and_plots_result(tmp_path):
    mask = np.zeros((200, 200), "uint8")
    mask[97:103] = 1
    georeference_lines([[(50, 0), (50, -80)]]).to_file(tmp_path / "map.geojson")
    result = roadextract.compare(
        roadextract.vectorize(save_raster(tmp_path / "m.tif", mask)), tmp_path / "map.geojson"
    )
    assert (result.new.length.sum(), result.missing.length.sum()) == pytest.approx((200, 80), abs=1)
    assert [text.get_text() for text in result.plot().get_legend().texts] == [
        "To review",
        "Mapped, not detected",
    ]
    assert "0.08 km mapped, not detected" in str(result)
    pyplot.close()


def test_roads_without_a_coverage_are_compared_with_a_warning(tmp_path, caplog):
    georeference_lines([MAIN]).to_file(tmp_path / "roads.fgb")
    georeference_lines([np.add(MAIN, (0, 2))]).to_file(tmp_path / "map.fgb")
    result = roadextract.compare(tmp_path / "roads.fgb", tmp_path / "map.fgb")
    assert result.summary()["matched_km"] == 0.4
    assert "no coverage" in caplog.text


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_errors_name_cause_and_modify_no_file(tmp_path):
    roads, other = save_run(tmp_path / "r.gpkg", [MAIN]), save_run(tmp_path / "other.gpkg", [MAIN])
    for layer in ("roads", "coverage"):
        lines = geopandas.read_file(roads, layer=layer)
        lines.set_crs(None, allow_override=True).to_file(tmp_path / "no_crs.gpkg", layer=layer)
    georeference_lines([MAIN]).centroid.to_file(tmp_path / "points.gpkg")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output = "-o", tmp_path / "d.gpkg"
    for expected_text, arguments in {
        "--tolerance": (roads, other, *output, "--tolerance", 0),
        "--min-length": (roads, other, *output, "--min-length", -1),
        "absent.gpkg": (roads, tmp_path / "absent.gpkg", *output),
        "no_crs.gpkg has no CRS": (roads, tmp_path / "no_crs.gpkg", *output),
        "Extract it again with --crs": (tmp_path / "no_crs.gpkg", roads, *output),
        "lines are needed": (roads, tmp_path / "points.gpkg", *output),
        "also an input": (roads, other, "-o", other, "--overwrite"),
        "not an output of roadextract": (roads, roads, "-o", other, "--overwrite"),
        "must end in": (roads, other, "-o", tmp_path / "d.kml"),
    }.items():
        assert expected_text in run_failing_command("compare", *arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("field", ["HIGHWAY", "fclass"])
def test_footways_are_recognised_in_osm_shapefile(tmp_path, field):
    lines = georeference_lines([[(0, 50), (400, 50)], [(0, 350), (400, 350)]])
    geopandas.GeoDataFrame({field: ["footway", "track"]}, geometry=lines).to_file(tmp_path / "map.shp")
    missing = roadextract.compare(save_run(tmp_path / "r.gpkg", [MAIN]), tmp_path / "map.shp").missing
    assert missing[field].tolist() == ["track"]


@pytest.mark.parametrize("longitude_shift", [0, 360])
def test_antipodal_features_are_not_missing(tmp_path, caplog, longitude_shift):
    # In UTM, a line across the equator at the antipodal longitude spans the full range of northings.
    far = [shapely.LineString([(x, -0.001), (x, 0.001)]) for x in np.arange(109, 113, 0.002)]
    near = georeference_lines([MAIN]).to_crs(4326).translate(longitude_shift)
    geopandas.GeoSeries([*near, *far], crs=4326).to_file(tmp_path / "world.gpkg")
    result = roadextract.compare(save_run(tmp_path / "r.gpkg", [MAIN]), tmp_path / "world.gpkg")
    assert (result.summary()["matched_km"], len(result.missing), caplog.text) == (0.4, 0, "")


@pytest.mark.parametrize(
    ("seed", "suffix", "crs"), [(0, ".geojson", 4326), (1, ".shp", 3857), (2, ".fgb", 32601)]
)
@pytest.mark.parametrize("longitude", [179.9, 180])
def test_summary_is_invariant_to_map_splits_duplicates_order_and_format(
    tmp_path, seed, suffix, crs, longitude
):
    rng = np.random.default_rng(seed)
    origin = np.subtract(
        pyproj.Transformer.from_crs(4326, 32660, always_xy=True).transform(longitude, 50), 300
    )
    lines = make_winding_grid(rng, side=6) + origin
    status = rng.choice(["kept", "new", "missing"], len(lines), p=[0.7, 0.15, 0.15])
    run_file = tmp_path / "roads.gpkg"
    for layer, shapes in (
        ("roads", shapely.linestrings(lines[status != "missing"])),
        ("coverage", [shapely.box(*origin + 60, *origin + 600)]),
    ):
        geopandas.GeoSeries(shapes, crs=32660).to_crs([4326, 32660, 3857][seed]).to_file(
            run_file, layer=layer
        )
    mapped = lines[status != "new"] + (5, -7)
    cuts = rng.integers(1, 8, len(mapped))
    fragmented = [
        part[:: rng.choice([1, -1])]
        for line, cut_index in zip(mapped, cuts, strict=True)
        for part in (line[: cut_index + 1], line[cut_index:])
    ]
    fragmented = rng.permutation([shapely.LineString(line) for line in [*fragmented, *mapped[::3, ::-1]]])
    geopandas.GeoSeries(shapely.linestrings(mapped), crs=32660).to_file(tmp_path / "original.gpkg")
    geopandas.GeoSeries(fragmented, crs=32660).to_crs(crs).to_file(tmp_path / f"fragmented{suffix}")
    expected, actual = (
        roadextract.compare(run_file, tmp_path / name).summary()
        for name in ("original.gpkg", f"fragmented{suffix}")
    )
    assert actual == pytest.approx(expected, abs=0.011)
    assert expected["offset_m"] == pytest.approx(np.hypot(5, 7), abs=0.3)
    assert (
        0.1
        < min(expected["new_km"], expected["missing_km"])
        <= max(expected["new_km"], expected["missing_km"])
        < 1.6
    )


def test_map_features_are_ranked_and_measured(tmp_path):
    lines = [MAIN, MAIN[::-1], [(0, 50), (400, 50)], [(0, 300), (100, 300)], [(0, 350), (400, 350)]]
    fields = {
        "highway": ["residential", "residential", "track", "primary", "primary"],
        "tunnel": [None, None, None, None, "yes"],
        "rank": pandas.array([1, 2, None, 4, 5], "Int64"),
    }
    roads = save_run(
        tmp_path / "r.gpkg", [[(0, 200), (100, 200)], [(100, 200), (300, 200)]], width_m=[4.0, 7.0]
    )
    run_command("compare", roads, save_map(tmp_path / "map.gpkg", lines, **fields), "-o", tmp_path / "d.gpkg")
    missing, mapped = (geopandas.read_file(tmp_path / "d.gpkg", layer=name) for name in ("missing", "mapped"))
    assert list(missing.highway) == ["primary", "track", "residential"]
    assert (list(missing["rank"]), list(missing.length)) == ([1, 2, 3], pytest.approx([100, 400, 100]))
    assert list(missing.map_rank.fillna(0)) == [4, 0, 1]
    assert list(mapped.map_fid) == [1, 2, 3, 4, 5]
    assert list(mapped.seen_share) == [0.75, 0.75, 0, 0, 0]
    assert list(mapped.width_m.fillna(0)) == [6, 6, 0, 0, 0]


@pytest.mark.parametrize(
    ("flag", "undetected_km"), [("yes", 0), ("unknown", 0.4), ("Nee", 0.4), ("N/A", 0.4)]
)
def test_only_a_true_flag_makes_a_tunnel(tmp_path, flag, undetected_km):
    mapped = save_map(tmp_path / "map.gpkg", [MAIN, [(0, 50), (400, 50)]], tunnel=[None, flag])
    summary = run_command(
        "compare", save_run(tmp_path / "r.gpkg", [MAIN]), mapped, "-o", tmp_path / "diff.gpkg"
    )
    assert summary["missing_km"] == undetected_km


def test_low_confidence_interval_is_separate_lower_ranked_candidate(compare_lines):
    street, field_edge = [(100, 200), (100, 120)], [(100, 120), (100, 10), (390, 10)]
    new = compare_lines([MAIN, street, field_edge], [MAIN], confidence=[1, 0.98, 0.6])["new"]
    assert (list(new.confidence), list(new.length)) == ([0.98, 0.6], pytest.approx([80, 400]))


def test_candidate_ranks_after_its_link_to_the_map(compare_lines):
    entrance, branches = [(200, 200), (200, 180)], [[(200, 180), (x, 20)] for x in (100, 300)]
    new = compare_lines([MAIN, entrance, *branches], [MAIN], confidence=[1, 0.7, 1, 1])["new"]
    assert list(new.joins) == [1, 0, 0]


def test_bridged_link_is_proposed_only_for_disconnected_component(compare_lines):
    linked = [[(100, 50), (100, 185)], [(100, 50), (0, 50), (0, 200)]]
    disconnected = [(300, 50), (300, 185)]
    inferred_links = [[(x, 185), (x, 200)] for x in (100, 300)]
    new = compare_lines(
        [MAIN, *linked, disconnected, *inferred_links],
        [MAIN, *linked, disconnected],
        bridged_m=[0, 0, 0, 0, 12, 12],
    )["new"]
    assert list(new.centroid.x - CORNER[0]) == pytest.approx([300])


def test_compare_warns_of_empty_or_distant_map(tmp_path, caplog):
    roads = save_run(tmp_path / "r.gpkg", [MAIN])
    for expected_text, lines in {"has no lines": [], "lies 5.00 km from": [[(5400, 0), (5400, 50)]]}.items():
        georeference_lines(lines).to_file(tmp_path / "map.gpkg")
        roadextract.compare(roads, tmp_path / "map.gpkg")
        assert expected_text in caplog.text


@pytest.mark.parametrize("name", ["map.geojson", "map.gpkg", "map.parquet"])
def test_each_command_downloads_the_map_once(tmp_path, name):
    lines = geopandas.GeoDataFrame({"structure": ["none"]}, geometry=georeference_lines([MAIN]))
    lines.to_parquet(tmp_path / name) if name.endswith("parquet") else lines.to_file(tmp_path / name)
    roads, requests = save_run(tmp_path / "r.gpkg", [MAIN, [(200, 200), (200, 0)]]), []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *args):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, diff = f"http://127.0.0.1:{server.server_port}/{name}", tmp_path / "diff.gpkg"
        assert (
            run_command("compare", roads, url, "--map-bridges", "structure = 'x'", "-o", diff)["new_km"]
            == 0.2
        )
        assert len(requests) == 1
        assert (
            run_command("update", url, diff, "--accept", "rank = 1", "-o", tmp_path / "u.gpkg")["added"] == 1
        )
        assert len(requests) == 2
        server.shutdown()


def test_filter_over_several_layers_keeps_each_features_attributes(tmp_path):
    placemarks = (
        f"<Folder><name>{name}</name><Placemark><name>{name}</name><LineString><coordinates>"
        f"{' '.join(f'{x},{y}' for x, y in line.coords)}</coordinates></LineString></Placemark></Folder>"
        for name, line in zip(
            "ab", georeference_lines([MAIN, np.add(MAIN, (0, 99))]).to_crs(4326), strict=True
        )
    )
    (path := tmp_path / "map.kml").write_text(f"<kml><Document>{''.join(placemarks)}</Document></kml>")
    missing = run_compare(save_run(tmp_path / "r.gpkg", [MAIN]), path, "--map-where", "Name = 'b'")["missing"]
    assert (missing.Name.item(), round(missing.centroid.y.item() - CORNER[1])) == ("b", 299)


@pytest.mark.parametrize(
    ("crs", "origin", "map_crs"), [(7855, (324_000, 5_814_000), 20255), (25834, (350_000, 5_262_000), 23034)]
)
def test_map_in_an_older_datum_is_positioned_correctly(tmp_path, crs, origin, map_crs):
    lines = geopandas.GeoSeries([shapely.LineString(np.add(MAIN, origin))], crs=crs)
    lines.to_file(tmp_path / "roads.gpkg")
    lines.to_crs(4326).to_crs(map_crs).to_file(tmp_path / "map.gpkg")
    summary = run_command(
        "compare", tmp_path / "roads.gpkg", tmp_path / "map.gpkg", "-o", tmp_path / "diff.gpkg"
    )
    assert (summary["matched_km"], summary["offset_m"]) == (0.4, 0)


def test_no_part_of_an_input_is_replaced(tmp_path):
    roads, mapped = tmp_path / "run.fgb", tmp_path / "maps" / "streets.shp"
    mapped.parent.mkdir()
    for path in (roads, mapped):
        georeference_lines([MAIN]).to_file(path)
    georeference_lines([MAIN]).buffer(50).to_file(tmp_path / "run.coverage.fgb")
    for expected_text, map_lines, output in [
        ("also an input", mapped.parent, mapped),
        ("also an input", mapped, tmp_path / "run.coverage.fgb"),
        ("would restyle", mapped, mapped.with_suffix(".geojson")),
        ("would restyle", mapped, roads.with_suffix(".shp")),
    ]:
        assert expected_text in run_failing_command("compare", roads, map_lines, "-o", output, "--overwrite")
    run_command("compare", roads, mapped.parent, "--map-layer", "streets", "-o", mapped.with_stem("diff"))
