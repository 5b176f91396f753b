"""Red, green and blue are selected from the file's metadata, never from its pixels."""

import numpy as np
import pytest
import rasterio

from tests.scenes import make_noise, save_raster
from tests.support import run_command, run_failing_command


def get_selected_bands(*files):
    (acquisition,) = run_command("info", *files)["flights"]
    return acquisition["bands"]


def save_untagged(path, band_count, dtype="uint16"):
    pixels = np.tile(make_noise(40, 40), 3)[..., :band_count].astype(dtype)
    return save_raster(path, pixels, photometric="minisblack")


@pytest.mark.parametrize(
    ("names", "bands"),
    [
        (("Red", "Green", "NIR"), [1, 2, 2]),
        (("Near Infrared", "Red", "Green"), [2, 3, 3]),
        (("B", "G", "R", "N"), [3, 2, 1]),
        (("Band 1 (blue)", "green_560nm", "Red edge", "RED"), [4, 2, 1]),
        (("coastal_blue", "blue", "green_i", "green", "yellow", "red", "rededge", "nir"), [6, 4, 2]),
        (("Band 1", "Band 2", "Band 3", "NIR"), [1, 2, 3]),
        (("b1", "b2", "b3"), [1, 2, 3]),
        (("B02 blue", "B03 green", "B04 red"), [3, 2, 1]),
        (("SWIR1", "NIR", "Red"), None),
        (("B02", "B03", "B04", "B08"), None),
        (("SR_B2", "SR_B3", "SR_B4"), None),
    ],
)
def test_band_names_override_default_colour_interpretation(tmp_path, names, bands):
    scene = save_raster(tmp_path / "s.tif", np.tile(make_noise(40, 40), 3)[..., : len(names)])
    with rasterio.open(scene, "r+") as file:
        file.descriptions = names
    if bands:
        assert get_selected_bands(scene) == bands
    else:
        message = run_failing_command("info", scene)
        assert f"named {', '.join(names)}." in message
        assert "--bands" in message


@pytest.mark.parametrize(
    ("band_count", "dtype"), [(4, "uint8"), (4, "uint16"), (5, "float32"), (8, "uint16")]
)
def test_undeclared_band_order_requires_bands_option(tmp_path, band_count, dtype):
    path = save_untagged(tmp_path / "s.tif", band_count, dtype)
    assert "--bands" in run_failing_command("info", path)
    assert get_selected_bands(path, "--bands", "3,2,1") == [3, 2, 1]


def test_three_untagged_bands_are_rgb(tmp_path):
    assert get_selected_bands(save_untagged(tmp_path / "s.tif", 3)) == [1, 2, 3]


@pytest.mark.parametrize("fourth_band", ["undefined", "alpha"])
def test_rgb_tiff_with_extra_band_needs_no_option(tmp_path, fourth_band):
    pixels = np.tile(make_noise(40, 40), 2)[..., :4]
    assert get_selected_bands(
        save_raster(tmp_path / "s.tif", pixels, tags=["red", "green", "blue", fourth_band])
    ) == [
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("name", ["order_P001.TIF", "order_R1C2_P001.TIF"])
@pytest.mark.parametrize(
    ("band_id", "band_count", "expected"),
    [("Multi", 4, [3, 2, 1]), ("Multi", 8, [5, 3, 2]), ("BGRN", 4, [3, 2, 1]), ("NRG", 3, [2, 3, 3])],
)
def test_maxar_metadata_declares_band_order(tmp_path, name, band_id, band_count, expected):
    path = save_untagged(tmp_path / name, band_count)
    (tmp_path / "order_P001.IMD").write_text(f'version = "28.4";\nbandId = "{band_id}";\nEND;\n')
    assert get_selected_bands(path) == expected


def test_dimap_metadata_declares_band_order(tmp_path):
    path = save_untagged(tmp_path / "IMG_PHR1A_PMS_1_R1C1.TIF", 4)
    (tmp_path / "DIM_PHR1A_PMS_1.XML").write_text(
        '<?xml version="1.0"?><Dimap_Document><Raster_Data><Raster_Display><Band_Display_Order>'
        "<RED_CHANNEL>B2</RED_CHANNEL><GREEN_CHANNEL>B1</GREEN_CHANNEL><BLUE_CHANNEL>B0</BLUE_CHANNEL>"
        "</Band_Display_Order></Raster_Display></Raster_Data></Dimap_Document>"
    )
    assert get_selected_bands(path) == [1, 2, 3]


def test_wavelengths_declare_band_order(tmp_path):
    with rasterio.open(path := save_untagged(tmp_path / "s.tif", 5), "r+") as dataset:
        for index, wavelength_um in enumerate((0.475, 0.56, 0.717, 0.668, 0.84), 1):
            dataset.update_tags(index, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=wavelength_um)
    assert get_selected_bands(path) == [4, 2, 1]


def test_time_steps_are_not_read_as_colours(tmp_path):
    with rasterio.open(path := save_untagged(tmp_path / "s.tif", 3), "r+") as dataset:
        dataset.update_tags(1, NETCDF_DIM_time=0)
    assert "time steps" in run_failing_command("info", path)
