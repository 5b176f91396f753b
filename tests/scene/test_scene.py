"""A scene gives the same roads in every encoding."""

import geopandas
import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint

from tests.scene.streets import draw_bright_streets
from tests.scenes import (
    CRS,
    METRE_GRID,
    compute_f1,
    read_roads,
    read_scene_pixels,
    save_raster,
    town,
    warp_raster,
)
from tests.support import run_command

RGB = ["red", "green", "blue"]


def add_collar(image, transform, fill, dtype="uint8"):
    padded = np.pad(image.astype(dtype), [(70, 30), (130, 600), (0, 0)], constant_values=fill)
    return padded, transform @ Affine.translation(-130, -70)


def append_band(image, extra):
    return np.dstack([image, extra.astype(image.dtype)])


def save_paletted(path, image, transform):
    steps = image // 43
    save_raster(path, (steps @ np.array([36, 6, 1])).astype(np.uint8), transform)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(
            1, {i: (i // 36 * 43 + 21, i // 6 % 6 * 43 + 21, i % 6 * 43 + 21) for i in range(216)}
        )
    return path


def save_with_gcps(path, image, transform):
    corners = [
        GroundControlPoint(row, col, *(transform @ (col, row))) for row in (0, 800) for col in (0, 800)
    ]
    return save_raster(path, image, None, gcps=corners)


def save_with_world_file(path, image, transform):
    path = save_raster(path.with_suffix(".png"), image, transform, None, driver="PNG", worldfile="YES")
    path.with_suffix(".prj").write_text(rasterio.CRS.from_string(CRS).to_wkt(version="WKT1_ESRI"))
    return path


def save_with_overviews(path, image, transform):
    save_raster(path, image.repeat(3, 0).repeat(3, 1), transform @ Affine.scale(1 / 3), tiled=True)
    with rasterio.open(path, "r+") as file:
        file.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
    return path


ENCODINGS = {
    "11-bit": lambda f, p, t: save_raster(f, p.astype(np.uint16) * 8, t),
    "signed": lambda f, p, t: save_raster(f, p.astype(np.int16) * 40, t),
    "float": lambda f, p, t: save_raster(f, p / 255, t),
    "tagged BGR": lambda f, p, t: save_raster(f, p[..., ::-1], t, tags=RGB[::-1]),
    "tagged BGRN": lambda f, p, t: save_raster(
        f, p[..., [2, 1, 0, 1]].astype(np.uint16), t, tags=[*RGB[::-1], "nir"]
    ),
    "infrared as alpha": lambda f, p, t: save_raster(
        f, append_band(p, p[..., 1] * (p[..., 0] < 125)), t, tags=[*RGB, "alpha"]
    ),
    "south-up": lambda f, p, t: save_raster(f, p[::-1], t @ Affine(1, 0, 0, 0, -1, len(p))),
    "rotated": lambda f, p, t: save_raster(f, np.rot90(p), t @ Affine(0, -1, len(p), 1, 0, 0)),
    "non-square": lambda f, p, t: save_raster(f, p.repeat(3, 1), t @ Affine.scale(1 / 3, 1)),
    "zero collar": lambda f, p, t: save_raster(f, *add_collar(p, t, 0)),
    "white collar in JPEG": lambda f, p, t: save_raster(
        f, *add_collar(p, t, 255), compress="jpeg", jpeg_quality=90
    ),
    "11-bit white collar": lambda f, p, t: save_raster(f, *add_collar(p * np.uint16(4), t, 2047, "uint16")),
    "float white collar": lambda f, p, t: save_raster(f, *add_collar(p / 300, t, 1, "float32")),
    "world file and .prj": save_with_world_file,
    "NaN collar": lambda f, p, t: save_raster(f, *add_collar(p, t, np.nan, "float32")),
    "-9999 collar": lambda f, p, t: save_raster(f, *add_collar(p, t, -9999, "int16")),
    "declared collar": lambda f, p, t: save_raster(f, *add_collar(p, t, 999, "uint16"), nodata=999),
    "true alpha": lambda f, p, t: save_raster(
        f, *add_collar(append_band(p, p[..., 0] * 0 + 255), t, 0), tags=[*RGB, "alpha"]
    ),
    "PNG": lambda f, p, t: save_raster(f, p, t, driver="PNG"),
    "JPEG": lambda f, p, t: save_raster(f, p, t, driver="JPEG", quality=90),
    "paletted": save_paletted,
    "control points": save_with_gcps,
    "overviews": save_with_overviews,
    "degrees": lambda f, p, t: warp_raster(save_raster(f.with_name("clean.tif"), p, t), f, "EPSG:4326"),
    "Mercator": lambda f, p, t: warp_raster(save_raster(f.with_name("clean.tif"), p, t), f, "EPSG:3857"),
    "US feet": lambda f, p, t: warp_raster(save_raster(f.with_name("clean.tif"), p, t), f, "EPSG:2249"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_same_roads(tmp_path, street_model, encoding):
    scene = ENCODINGS[encoding](tmp_path / "scene.tif", *draw_bright_streets()[:2])
    run_command("predict", "--model", street_model, scene, "-o", tmp_path / "r.gpkg")
    assert compute_f1(draw_bright_streets()[2], tmp_path / "r.gpkg") >= 0.95
    lines = read_roads(tmp_path / "r.gpkg")
    assert lines.length_m.sum() == pytest.approx(lines.to_crs(CRS).length.sum(), rel=0.005)
    with rasterio.open(scene) as source, rasterio.open(tmp_path / "r.mask.tif") as mask:
        if encoding != "control points":
            assert (mask.transform, mask.shape) == (source.transform, source.shape)
        assert mask.crs == (source.crs or CRS)
    assert measure_coverage_m2(tmp_path / "r.gpkg") == pytest.approx(400**2, rel=0.03)


def measure_coverage_m2(path):
    return geopandas.read_file(path, layer="coverage").to_crs(CRS).area.sum()


@pytest.mark.parametrize(
    "encoding",
    [
        "11-bit",
        "signed",
        "float",
        "tagged BGR",
        "tagged BGRN",
        "infrared as alpha",
        "south-up",
        "PNG",
    ],
)
def test_lossless_encodings_give_same_model_input(tmp_path, encoding):
    image = town(400, 0)[0][::2, ::2]
    rgb, valid = read_scene_pixels(ENCODINGS[encoding](tmp_path / "scene.tif", image, METRE_GRID))
    assert valid.all()
    np.testing.assert_allclose(
        rgb, read_scene_pixels(save_raster(tmp_path / "clean.tif", image))[0].astype(int), atol=1
    )
