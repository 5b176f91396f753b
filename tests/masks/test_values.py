"""Inference of a mask's encoding, and the option that resolves each ambiguity."""

import cv2
import numpy as np
import pytest
import rasterio
import shapely

import roadextract
from tests.mask_files import CROSS, UTM, make_binary_mask, make_soft_mask, save_mask_file, vectorize_layers
from tests.support import SHARED, needs_shared, run_failing_command

ROWS, COLUMNS = np.indices(CROSS.shape)
HOUSE = (ROWS > 10) & (ROWS < 40) & (COLUMNS > 10) & (COLUMNS < 130)
IDS = np.where(CROSS, 1 + ROWS // 20 * 15 + COLUMNS // 20, 0)


def assert_crossroads(roads, nodes, coverage):
    assert sorted(nodes.kind) == ["boundary"] * 4 + ["junction"]
    assert nodes[nodes.degree == 4].distance(shapely.Point(UTM @ (150, 100))).item() < 0.1
    assert roads.length_m.sum() == pytest.approx(500, abs=1)
    assert roads.width_m.to_numpy() == pytest.approx(8, abs=0.5)
    assert coverage.area.sum() == CROSS.size
    assert roads.crs == nodes.crs == coverage.crs == "EPSG:32633"


@pytest.mark.parametrize(
    ("name", "pixels", "profile"),
    [
        ("0-1.tif", make_binary_mask(0, 1), {}),
        ("0-255.tif", make_binary_mask(0, 255), {"tiled": True}),
        ("one-bit.tif", make_binary_mask(0, 1), {"nbits": 1}),
        ("nodata-is-background.tif", make_binary_mask(0, 1), {"nodata": 0}),
        ("16-bit.tif", make_binary_mask(0, 65535, "uint16"), {}),
        ("signed.tif", make_binary_mask(0, 1, "int32"), {"nodata": -9999}),
        ("rgb.png", np.stack([make_binary_mask(0, 255)] * 3), {}),
        ("rgb.jpg", np.stack([make_binary_mask(0, 255)] * 3), {}),
        ("red.png", np.stack([make_binary_mask(0, 200), make_binary_mask(0, 0), make_binary_mask(0, 0)]), {}),
        ("palette.png", make_binary_mask(0, 1), {"colours": {0: (255, 255, 255), 1: (200, 0, 0)}}),
        ("probability.tif", make_soft_mask(2), {}),
        ("burnt-on-255.tif", make_binary_mask(255, 1), {"nodata": 255}),
        ("burnt-on-nan.tif", make_binary_mask(np.nan, 1, "float32"), {}),
        ("burnt-on-9999.tif", make_binary_mask(-9999, 1, "int16"), {"nodata": -9999}),
        (
            "red-on-clear.png",
            np.stack(
                [
                    make_binary_mask(0, 255),
                    make_binary_mask(0, 0),
                    make_binary_mask(0, 0),
                    make_binary_mask(0, 255),
                ]
            ),
            {},
        ),
        (
            "orange.png",
            np.stack([make_binary_mask(0, 255), make_binary_mask(0, 128), make_binary_mask(0, 0)]),
            {},
        ),
        ("minus-one.tif", make_binary_mask(-1, 1, "int8"), {}),
    ],
)
def test_every_encoding_gives_the_same_crossroads(tmp_path, name, pixels, profile):
    assert_crossroads(*vectorize_layers(save_mask_file(tmp_path / name, pixels, **profile)))


@pytest.mark.parametrize(
    ("pixels", "profile", "options"),
    [
        (make_binary_mask(0, 255), {"nodata": 255}, ("--road-value", 255)),
        (make_binary_mask(255, 0), {}, ("--road-value", 0)),
        (make_binary_mask(1, 0), {"colours": {0: (255, 255, 255), 1: (0, 0, 0)}}, ("--road-value", 0)),
        (make_binary_mask(1, 2), {}, ("--road-value", 2)),
        (make_binary_mask(0, 255) + HOUSE, {}, ("--road-value", 255)),
        (make_binary_mask(0, 1) + make_binary_mask(0, 255, where=HOUSE), {}, ("--road-value", 1)),
        (make_binary_mask(0, 2) + HOUSE, {"nodata": 0}, ("--road-value", 2)),
        (
            np.stack([make_binary_mask(0, 0)] * 3 + [make_binary_mask(0, 255)]),
            {"alpha": "yes", "photometric": "rgb"},
            ("--road-value", 0),
        ),
        (
            cv2.blur(make_binary_mask(0, 255) + make_binary_mask(0, 128, where=HOUSE), (3, 3))
            | make_binary_mask(0, 255),
            {},
            ("--road-value", 255),
        ),
        (IDS.astype("uint8"), {}, ("--scale", 1)),
        (np.where(CROSS, IDS * 401, -9999).astype("int32"), {"nodata": -9999}, ("--scale", 1)),
        (np.rint(make_soft_mask(0.6) * 255).astype("uint8"), {"nodata": 255}, ("--scale", 255)),
        (np.rint(make_soft_mask(0.6) * 255).astype("uint8"), {}, ("--scale", 255)),
        (
            np.rint(make_soft_mask(0.6) * np.reshape([255, 128, 0], (3, 1, 1))).astype("uint8"),
            {},
            ("--scale", 255),
        ),
        ((make_soft_mask(2) * 220 + 10).astype("uint8"), {}, ("--scale", 255)),
        (make_soft_mask(2).astype("float64") * 255, {}, ("--scale", 255)),
        ((make_soft_mask(2) * 65535).astype("uint16"), {}, ("--scale", 65535)),
        (np.rint(make_soft_mask(2) * 99).astype("uint8"), {}, ("--scale", 100)),
        (make_soft_mask(2) * 97, {}, ("--scale", 100)),
        ((make_soft_mask(2) * 9990).astype("uint16"), {}, ("--scale", 10_000)),
        (np.stack([1 - make_soft_mask(2), make_soft_mask(2)]), {}, ("--band", 2)),
        (np.stack([make_binary_mask(0, 255), make_binary_mask(255, 0)]), {}, ("--band", 1)),
        (
            np.stack(
                [make_binary_mask(0, 255), make_binary_mask(0, 0), make_binary_mask(0, 255, where=HOUSE)]
            ),
            {},
            ("--band", 1),
        ),
    ],
)
def test_ambiguous_mask_error_names_option_that_resolves_it(tmp_path, pixels, profile, options):
    mask = save_mask_file(tmp_path / "mask.tif", pixels, **profile)
    assert options[0] in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    assert_crossroads(*vectorize_layers(mask, *options))


@pytest.mark.parametrize(
    ("pixels", "missing", "profile"),
    [
        (make_binary_mask(0, 1), 255, {"nodata": 255, "colours": {0: (0, 0, 0), 1: (255, 128, 0)}}),
        (make_binary_mask(0, 1, "int16"), -100, {}),
        (make_binary_mask(0, 255, "int16"), -1, {}),
        (make_soft_mask(), -9999, {}),
        (make_soft_mask(), np.finfo("float32").min, {"nodata": np.finfo("float32").min}),
        (make_soft_mask(), np.nan, {}),
        (make_soft_mask(), -9999, {"nodata": -9999}),
        (make_binary_mask(0, 255), 255, {"valid": np.broadcast_to(np.arange(300) < 250, CROSS.shape)}),
    ],
)
def test_nodata_is_outside_coverage(tmp_path, pixels, missing, profile):
    pixels[:, 250:] = missing
    roads, nodes, coverage = vectorize_layers(save_mask_file(tmp_path / "mask.tif", pixels, **profile))
    assert coverage.area.sum() == 250 * 200
    assert roads.length_m.sum() == pytest.approx(450, abs=1)
    assert (nodes.kind == "boundary").sum() == 4


def test_fill_value_in_percentage_raster_is_not_road(tmp_path):
    pixels = np.rint(make_soft_mask(2) * 100).astype("uint8")
    pixels[:, 250:] = 255
    mask = save_mask_file(tmp_path / "mask.tif", pixels)
    assert "--scale" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    assert "--nodata 255" in run_failing_command(
        "vectorize", mask, "-o", tmp_path / "roads.gpkg", "--scale", 100
    )
    assert vectorize_layers(mask, "--scale", 100, "--nodata", 255)[2].area.sum() == 250 * 200


@pytest.mark.parametrize("region", [(ROWS < 80) & (COLUMNS < 100), (COLUMNS < 40)])
def test_undeclared_255_in_0_1_mask_requires_option(tmp_path, region):
    mask = save_mask_file(tmp_path / "mask.tif", np.where(region, 255, CROSS).astype("uint8"))
    assert "--nodata 255" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    assert vectorize_layers(mask, "--road-value", 1)[2].area.sum() == CROSS.size
    assert vectorize_layers(mask, "--nodata", 255)[2].area.sum() == pytest.approx(
        CROSS.size - 80 * 100, rel=0.01
    )


@pytest.mark.parametrize("peak", [110, 128])
def test_blurred_mask_with_low_maximum_requires_scale(tmp_path, peak):
    mask = save_mask_file(
        tmp_path / "mask.tif", np.rint(make_soft_mask(4) / make_soft_mask(4).max() * peak).astype("uint8")
    )
    assert "--scale" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    assert vectorize_layers(mask, "--scale", peak)[0].length_m.sum() == pytest.approx(500, abs=5)


def test_mask_of_zeros_and_declared_nodata_requires_an_option(tmp_path):
    mask = save_mask_file(tmp_path / "mask.tif", make_binary_mask(0, 255, where=COLUMNS >= 240), nodata=255)
    assert "--nodata 255" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    roads, _, coverage = vectorize_layers(mask, "--nodata", 255)
    assert (len(roads), coverage.area.sum()) == (0, 240 * 200)


def test_declared_nodata_0_is_background_unless_the_option_repeats_it(tmp_path):
    mask = save_mask_file(tmp_path / "mask.tif", make_binary_mask(1, 2) * (COLUMNS < 250), nodata=0)
    assert vectorize_layers(mask, "--road-value", 2)[2].area.sum() == CROSS.size
    assert vectorize_layers(mask, "--road-value", 2, "--nodata", 0)[2].area.sum() == 250 * 200


def test_declared_scale_is_used(tmp_path):
    with rasterio.open(
        mask := save_mask_file(tmp_path / "mask.tif", (make_soft_mask(2) * 75).astype("uint8")), "r+"
    ) as file:
        file.scales = [0.01]
    assert vectorize_layers(mask)[0].confidence.to_numpy() == pytest.approx(0.71, abs=0.03)


@pytest.mark.parametrize(("gamma", "maximum"), [(1, 255), (1, 40), (4, 255)])
def test_grey_photo_is_rejected_at_any_brightness(tmp_path, gamma, maximum):
    photo = sum(
        cv2.GaussianBlur(np.random.default_rng(sigma).normal(0, sigma, (200, 200)), (0, 0), sigma)
        for sigma in (1, 3, 9)
    )
    photo += np.random.default_rng(0).normal(0, 0.1, photo.shape) - photo.min()
    photo = ((photo.clip(0) / photo.max()) ** gamma * maximum).astype("uint8")
    mask = save_mask_file(tmp_path / "grey.tif", photo)
    assert "roadextract predict" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")


def test_anti_aliased_mask_with_scale_1_is_bridged_as_binary(tmp_path):
    pixels = make_binary_mask(0, 255)
    pixels[:, 50:60] = 0
    roads = vectorize_layers(
        save_mask_file(tmp_path / "mask.tif", cv2.GaussianBlur(pixels, (3, 3), 0)), "--scale", 1
    )[0]
    assert roads.bridged_m.sum() == pytest.approx(8, abs=1)


@pytest.mark.parametrize(
    ("background", "road", "other", "dtype"),
    [
        (2, 3, 7, "uint8"),
        (0, 255, 150, "uint8"),
        (40, 50, 80, "uint8"),
        (0, 4111, 4110, "uint16"),
        (0, 12220, 12222, "float32"),
        (5, 1_000_001, 1_000_002, "int32"),
    ],
)
def test_class_raster_requires_road_value(tmp_path, background, road, other, dtype):
    pixels = make_binary_mask(background, road, dtype)
    pixels[10:20, 10:130] = other
    mask = save_mask_file(tmp_path / "classes.tif", pixels)
    message = run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
    assert "--road-value" in message
    assert ", ".join(map(str, sorted([background, road, other]))) in message
    assert vectorize_layers(mask, "--road-value", road)[0].length_m.sum() == pytest.approx(500, abs=1)


def test_absent_road_value_logs_warning(tmp_path, caplog):
    mask = save_mask_file(tmp_path / "classes.tif", make_binary_mask(2, 3))
    assert len(roadextract.vectorize(mask, road_values=[3]).graph.lines) == 4
    assert not caplog.text
    assert not len(roadextract.vectorize(mask, road_values=[9]).graph.lines)
    assert "`road_values` 9. It contains 2, 3." in caplog.text


def test_non_mask_input_is_rejected_without_output(tmp_path):
    rng = np.random.default_rng(0)
    photo = cv2.GaussianBlur(rng.random((200, 300, 3)), (0, 0), 2).transpose(2, 0, 1) * 700 - 230
    photo = photo.clip(0, 255).astype("uint8")
    cases = {
        "predict": save_mask_file(tmp_path / "photo.tif", photo),
        "For imagery": save_mask_file(tmp_path / "11-bit.tif", photo[0].astype("uint16") * 8),
        "100%": save_mask_file(tmp_path / "full.tif", make_binary_mask(1, 1)),
        "sigmoid": save_mask_file(tmp_path / "logits.tif", make_soft_mask() * 20 - 10),
        "no file": tmp_path / "absent.tif",
    }
    before = set(tmp_path.iterdir())
    for expected_message, mask in cases.items():
        assert expected_message in run_failing_command(
            "vectorize", mask, "-o", tmp_path / "roads.gpkg"
        ).replace(mask.name, "")
    assert set(tmp_path.iterdir()) == before


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["quebec_forest_noroads.tif", "vegas_rgba_4326.tif", "rotterdam_pan_uint16.tif", "colorado_nodata0.tif"],
)
def test_real_photos_are_rejected(tmp_path, name):
    assert "predict" in run_failing_command(
        "vectorize", SHARED / "rasters" / name, "-o", tmp_path / "roads.gpkg"
    )
