"""Masks whose pixels are very fine, or not square."""

import geopandas
import pyproj
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize

import roadextract
from tests.mask_files import UTM, make_binary_mask, save_mask_file, vectorize_layers


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60)),  # Aspect ratio 1:2.
        ("EPSG:3857", Affine(2, 0, 1e6, 0, -2, 8.4e6)),
        ("EPSG:2263", Affine(3, 0, 1e6, 0, -3, 2e5)),
        ("EPSG:32633", UTM @ Affine.rotation(30)),
        ("EPSG:32633", UTM @ Affine.scale(1, -1)),
    ],
)
def test_lengths_are_ground_metres_in_any_crs(tmp_path, crs, transform):
    roads, nodes, _ = vectorize_layers(
        save_mask_file(tmp_path / "mask.tif", make_binary_mask(0, 1), transform, crs)
    )
    expected = [[transform @ xy for xy in line] for line in ([(0, 100), (300, 100)], [(150, 0), (150, 200)])]
    expected = geopandas.GeoSeries(shapely.linestrings(expected), crs=crs).to_crs(4326)
    assert roads.length_m.sum() == pytest.approx(
        sum(map(pyproj.Geod(ellps="WGS84").geometry_length, expected)), 2e-3
    )
    centre = nodes[nodes.degree == 4].geometry.item()
    assert ~transform @ (centre.x, centre.y) == pytest.approx((150, 100), abs=0.25)


def test_fine_pixels_are_averaged(tmp_path):
    fine = make_binary_mask(0, 1).repeat(11, 0).repeat(11, 1)
    network = roadextract.vectorize(save_mask_file(tmp_path / "mask.tif", fine, UTM @ Affine.scale(1 / 11)))
    assert network.metadata["resolution_m"] > 0.4
    assert network.length_km == pytest.approx(0.5, abs=0.001)
    assert network.graph.width_m == pytest.approx(8, abs=0.3)
    assert network.files == ()


@pytest.mark.parametrize(
    "pixel_m", [(0.25, 0.25), (0.15, 0.15), (0.1, 0.1), (0.05, 0.05), (0.2, 0.3), (0.5, 1)]
)
def test_resampling_preserves_one_pixel_lines(tmp_path, pixel_m):
    lines = shapely.linestrings([[(0, -31.3), (90, -31.3)], [(20, 0), (80, -60)], [(9, 0), (22, -60)]])
    transform = Affine.scale(pixel_m[0], -pixel_m[1])
    pixels = rasterize(
        lines, (round(60 / pixel_m[1]), round(90 / pixel_m[0])), transform=transform, dtype="uint8"
    )
    mask = save_mask_file(tmp_path / "mask.tif", pixels, Affine.translation(500_000, 5_000_000) @ transform)
    roads = vectorize_layers(mask, "--max-gap", 0)[0]
    assert len(roads) == 7
    assert roads.length_m.sum() == pytest.approx(shapely.length(lines).sum(), rel=0.02)
