"""An unusable file is rejected with an error that states the cause."""

import numpy as np
import pytest
from affine import Affine

from tests.scenes import (
    CRS,
    METRE_GRID,
    make_noise,
    read_band,
    save_raster,
)
from tests.support import run_command, run_failing_command


@pytest.mark.parametrize(
    ("transform", "crs", "cause", "remedy"),
    [
        (METRE_GRID, None, "--crs", ("--crs", CRS)),
        (Affine.identity(), None, "--gsd", ("--gsd", 0.5)),
        (
            METRE_GRID @ Affine.scale(5),
            CRS,
            "5.0 m per pixel, and --resolution is 1 m",
            ("--resolution", 3),
        ),
    ],
)
def test_error_names_required_option(tmp_path, transform, crs, cause, remedy):
    command = (
        "predict",
        save_raster(tmp_path / "s.tif", make_noise(70, 70), transform, crs),
        "-o",
        tmp_path / "r.gpkg",
    )
    message = run_failing_command(*command)
    assert cause in message
    assert remedy[0] in message
    run_command(*command, *remedy)
    assert read_band(tmp_path / "r.mask.tif").shape == (70, 70)


@pytest.mark.parametrize(
    ("pixels", "crs", "cause"),
    [
        (make_noise(9, 9), "+proj=eqc +R=3396190", "not on Earth"),
        (make_noise(9, 9), "EPSG:4326", "no place on Earth"),
        (np.ones((9, 9, 13), np.uint16), CRS, "--bands"),
        (np.ones((9, 9, 513), np.uint8), CRS, "limit is 512"),
        (np.ones((9, 9), np.complex64), CRS, "complex"),
    ],
)
def test_unreadable_file_error_states_cause(tmp_path, pixels, crs, cause):
    assert cause in run_failing_command(
        "predict", save_raster(tmp_path / "s.tif", pixels, crs=crs), "-o", tmp_path / "r.gpkg"
    )


@pytest.mark.parametrize(("side_px", "expects_hint"), [(300, True), (1000, False)])
def test_small_high_resolution_scene_logs_resolution_hint(
    tmp_path, stub_model, caplog, side_px, expects_hint
):
    scene = save_raster(tmp_path / "s.tif", make_noise(side_px, 300), METRE_GRID @ Affine.scale(0.125))
    run_command("predict", scene, "-o", tmp_path / "r.gpkg", "--model", stub_model)
    assert ("try --resolution 0.25" in caplog.text) == expects_hint
