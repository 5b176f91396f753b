"""Line scores are invariant to how a map is digitised and stored."""

import csv

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely

import roadextract
from tests.line_networks import make_town_lines
from tests.scored_files import COMPLETE, save_lines, score_files
from tests.support import SHARED, needs_shared

KEYS = ("centreline_precision", "centreline_recall", "truth_onto_proposal", "proposal_onto_truth", "topo_f1")


def redigitise(lines, rng):
    """The same roads, split at random, some duplicated or reversed, and shuffled."""
    pieces = []
    for xy in map(shapely.get_coordinates, shapely.segmentize(lines, rng.uniform(8, 30))):
        cut = rng.integers(1, len(xy))
        pieces += [part[:: rng.choice([1, -1])] for part in (xy[: cut + 1], xy[cut:]) if len(part) > 1]
    pieces = np.array([shapely.LineString(part) for part in pieces])
    return rng.permutation(np.concatenate([pieces, shapely.reverse(lines[rng.random(len(lines)) < 0.3])]))


def save_at(path, lines, longitude, crs=None):
    """Save the town centred on `longitude`, in UTM zone 60 south."""
    corner = pyproj.Transformer.from_crs(4326, 32760, always_xy=True).transform(longitude, -16.8)
    georeferenced = gpd.GeoSeries(shapely.transform(lines, lambda xy: xy + corner - 150), crs=32760)
    georeferenced.to_crs(crs or 32760).to_file(path)
    return path


@pytest.mark.parametrize(("seed", "longitude"), [(0, 177), (1, 177), (2, 180), (3, 180)])
def test_scores_are_invariant_to_splits_duplicates_order_and_format(tmp_path, seed, longitude):
    rng = np.random.default_rng(seed)
    truth, proposal = make_town_lines(seed), make_town_lines(seed, keep=0.65, jitter_m=1.5)

    def compute_metrics(*paths):
        summary = roadextract.evaluate(truth=paths[0], proposal=paths[1]).summary()
        return [summary[key] for key in KEYS]

    expected = compute_metrics(
        save_at(tmp_path / "a.gpkg", truth, 177), save_at(tmp_path / "b.gpkg", proposal, 177)
    )
    assert 0.2 < min(expected) < 0.9
    for suffix, crs in [(".geojson", 4326), (".shp", 3857), (".fgb", None)]:
        true = save_at(tmp_path / f"truth{suffix}", redigitise(truth, rng), longitude, crs)
        proposed = save_at(tmp_path / f"proposal{crs}.gpkg", redigitise(proposal, rng), longitude, 4326)
        assert compute_metrics(true, proposed) == pytest.approx(expected, abs=1e-4)


def test_near_miss_endpoints_and_unnoded_side_roads_are_snapped(tmp_path):
    clean = save_lines(tmp_path / "a.gpkg", [[(0, 0), (60, 0), (150, 0)], [(60, 0), (60, 80)]])
    unsnapped = [[(0, 0), (100, 0)], [(100.002, 0.001), (150, 0)], [(60, 0.3), (60, 80)]]
    scores = score_files(save_lines(tmp_path / "b.gpkg", unsnapped), clean)
    assert (scores["apls"], scores["topo_f1"]) == pytest.approx((1, 1), abs=0.01)


def test_footways_and_unbuilt_roads_are_excluded_without_filter(tmp_path):
    lines = [*COMPLETE, [(50, 0), (50, 75)], [(99, 0), (99, 80)]]
    truth = save_lines(tmp_path / "a.gpkg", lines, highway=["primary", "footway", "proposed"])
    proposal = save_lines(tmp_path / "b.gpkg", COMPLETE)
    assert score_files(truth, proposal)["apls"] == pytest.approx(1)
    filtered = score_files(truth, proposal, "--truth-where", "highway IN ('primary', 'footway')")
    assert filtered["centreline_recall"] == pytest.approx((150 + 3) / 225)


@needs_shared
def test_apls_equals_the_reference_scorers():
    with (SHARED / "apls/expected.tsv").open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert rows
    for row in rows:
        name = row.pop("name")
        scores = score_files(*(SHARED / f"apls/{name}.{side}.geojson" for side in ("truth", "proposal")))
        assert [scores[key] for key in row] == pytest.approx(list(map(float, row.values())), abs=1e-3)
