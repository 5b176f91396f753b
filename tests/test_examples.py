"""The example scripts, run on the drawn town."""

import runpy
import sys
from pathlib import Path

import geopandas
import matplotlib
import numpy as np
import pytest
import shapely
from matplotlib import pyplot

import roadextract
from examples.draw_town import CORNER, CRS
from tests.scenes import save_raster, save_town, town

matplotlib.use("agg")


@pytest.fixture
def run_example(monkeypatch):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(Path(__file__).parents[1] / "examples" / name, run_name="__main__")

    yield run_script
    pyplot.close("all")


@pytest.fixture
def roads(tmp_path):
    """Two streets each way, from a mask, so that the tests do not depend on model weights."""
    mask = np.zeros((300, 300), "uint8")
    mask[97:103] = mask[197:203] = mask[:, 97:103] = mask[:, 197:203] = 1
    return roadextract.vectorize(save_raster(tmp_path / "mask.tif", mask), tmp_path / "roads.gpkg")


def test_predict_and_plot(run_example, tmp_path):
    axes = run_example("predict_and_plot.py", save_town(tmp_path / "town.tif"), tmp_path / "roads.png")[
        "axes"
    ]
    assert pyplot.imread(tmp_path / "roads.png").std() > 0.1
    assert axes.get_xlim() == pytest.approx((CORNER[0], CORNER[0] + 400))
    corner = axes.transData.inverted().transform(axes.images[0].get_transform().transform((0, 0)))
    assert corner == pytest.approx(CORNER, abs=0.01)
    drawn = [shapely.LineString(line) for lines in axes.collections for line in get_vertices(lines)]
    assert shapely.length(drawn).sum() == pytest.approx(shapely.length(town(400, 0)[2]).sum(), rel=0.3)


def get_vertices(collection):
    return [path.vertices for path in collection.get_paths()]


def test_synthetic_town_map_is_outdated(run_example, tmp_path):
    streets = run_example("draw_town.py", tmp_path / "town.tif", tmp_path / "map.gpkg")["streets"]
    geopandas.GeoSeries(streets, crs=CRS).to_file(tmp_path / "truth.gpkg")
    summary = roadextract.compare(tmp_path / "truth.gpkg", tmp_path / "map.gpkg").summary()
    assert (summary["new_km"], summary["missing_km"]) == pytest.approx(
        (streets[0].length / 1000, 0.4), abs=0.01
    )


def test_route(run_example, roads, tmp_path):
    ends = (f"{CORNER[0] + x},{CORNER[1] - y}" for x, y in ((0, 100), (300, 200)))
    run_example("route.py", roads.files[-1], *ends, tmp_path / "route.gpkg")
    route = shapely.line_merge(geopandas.read_file(tmp_path / "route.gpkg").union_all())
    assert (route.geom_type, route.length) == ("LineString", pytest.approx(400, abs=2))


def test_update_map(run_example, roads, tmp_path):
    lines = roads.roads
    mapped = lines[(lines.centroid.x - CORNER[0] - 200).abs() > 5].translate(2, 2).to_crs(4326)
    mapped.to_file(tmp_path / "map.gpkg")
    run_example("update_map.py", roads.files[-1], tmp_path / "map.gpkg", tmp_path / "updated.gpkg")
    updated = geopandas.read_file(tmp_path / "updated.gpkg")
    assert updated[updated.review].to_crs(CRS).length.sum() == pytest.approx(300, abs=6)
    comparison = roadextract.compare(roads, tmp_path / "updated.gpkg")
    assert comparison.new.empty
    assert comparison.missing.empty


def test_update_map_copies_selected_layer_and_preserves_input(run_example, roads, tmp_path):
    mapped, updated = tmp_path / "map.gpkg", tmp_path / "updated.gpkg"
    roads.coverage.to_file(mapped, layer="parcels")
    roads.roads[1:].to_file(mapped, layer="streets")
    with pytest.raises(SystemExit, match="parcels, streets"):
        run_example("update_map.py", roads.files[-1], mapped, updated)
    with pytest.raises(SystemExit, match="already exists"):
        run_example("update_map.py", roads.files[-1], mapped, mapped, "streets")
    run_example("update_map.py", roads.files[-1], mapped, updated, "streets")
    assert geopandas.read_file(updated).review.tolist() == [False] * (len(roads.roads) - 1) + [True]
