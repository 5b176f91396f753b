"""Tiling of imagery and road labels."""

import cv2
import geopandas
import numpy as np
import pytest
import shapely

from roadextract import load_model
from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.io.vectors import VectorSource
from tests.datasets import make_street_mask
from tests.runs import cut_tiles
from tests.scenes import CORNER, CRS, save_raster, save_town, town


@pytest.mark.parametrize("form", ["0/1", "0/255", "RGB", "float", "lines", "polygons"])
def test_all_label_formats_align_with_roads_and_exclude_nodata(tmp_path, form):
    image, transform, streets = town(200, 0)
    image = image.copy()
    image[:, 300:] = 255
    save_raster(tmp_path / "d/images/a.tif", image, transform)
    mask = make_street_mask(0)
    masks = {
        "0/1": mask,
        "0/255": mask * 255,
        "RGB": np.dstack([mask * 255] * 3),
        "float": cv2.blur(mask.astype("float32"), (3, 3)),
    }
    if form in masks:
        save_raster(tmp_path / "d/masks/a.tif", masks[form], None, None)
    else:
        (tmp_path / "d/labels").mkdir()
        shapes = streets if form == "lines" else shapely.buffer(streets, 3.5)
        geopandas.GeoSeries(shapes, crs=CRS).to_crs(4326).to_file(tmp_path / "d/labels/a.geojson")
    tiles, builder = cut_tiles(tmp_path, [tmp_path / "d"])
    assert sum(tile.counted_px for tile in tiles) == pytest.approx(200 * 150, rel=0.02)
    assert sum(tile.foreground_px for tile in tiles) == pytest.approx(mask[:, :300].sum() / 4, rel=0.08)
    pixels = np.concatenate([tile.read_pixels().reshape(-1, 4) for tile in tiles]).astype(int)
    on_road = pixels[pixels[:, 3] == MAX_PROBABILITY_U8]
    assert np.mean(on_road[:, 2] > on_road[:, 1] - 10) > 0.9  # asphalt, not grass
    assert builder.label_kind == "centreline"


def test_variable_width_masks_set_label_kind_to_surface(data, tmp_path):
    save_raster(data / "masks/0.png", make_street_mask(0, 5) * 255, None, None, driver="PNG")
    assert cut_tiles(tmp_path, [data], gsd_m=0.5)[1].label_kind == "surface"


def test_unlabelled_road_is_background_only_inside_aoi(tmp_path):
    scene, labelled = save_town(tmp_path / "s.tif"), town(400, 0)[2][:1]
    geopandas.GeoSeries(labelled, crs=CRS).to_crs(3857).to_file(tmp_path / "roads.gpkg")
    x, y = CORNER
    geopandas.GeoSeries([shapely.box(x, y - 130, x + 300, y)], crs=CRS).to_file(tmp_path / "aoi.gpkg")
    labels = VectorSource(tmp_path / "roads.gpkg")
    near, _ = cut_tiles(tmp_path, [scene], labels)
    assert sum(t.counted_px for t in near) == pytest.approx(labelled[0].length * (7 + 2 * 15), rel=0.03)
    # With an initial model, more distant pixels become background, except on unlabelled streets.
    wider, _ = cut_tiles(tmp_path / "wider", [scene], labels, load_model())
    assert 2 < sum(t.counted_px for t in wider) / sum(t.counted_px for t in near) < 5

    def count_asphalt_background_px(tiles):
        red, green, blue, label = (
            np.concatenate([t.read_pixels().reshape(-1, 4) for t in tiles]).astype(int).T
        )
        return np.count_nonzero(
            (label == 0) & (abs(red - asphalt[0]) + abs(green - asphalt[1]) + abs(blue - asphalt[2]) < 20)
        )

    pixels = np.concatenate([t.read_pixels().reshape(-1, 4) for t in near])
    asphalt = np.median(pixels[pixels[:, 3] == MAX_PROBABILITY_U8], 0)
    unlabelled_px = 2 * 2 * (80 - 15) * 7  # two streets, on both sides
    assert count_asphalt_background_px(wider) - count_asphalt_background_px(near) < unlabelled_px / 4
    inside, _ = cut_tiles(tmp_path, [scene], labels, aoi=tmp_path / "aoi.gpkg")
    assert sum(t.counted_px for t in inside) == 130 * 300
