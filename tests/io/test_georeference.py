"""Georeferencing with a malformed CRS or a misconfigured PROJ."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from affine import Affine
from rasterio.env import PROJDataFinder

from roadextract.errors import RoadExtractError
from roadextract.geo.regrid import project_outline
from roadextract.io.georeference import read_grid
from roadextract.io.raster import open_raster
from tests.scenes import make_noise, save_raster
from tests.support import run_process


def read_local_grid(directory, name, unit='"metre",1', crs=None):
    local = f'LOCAL_CS["{name}",UNIT[{unit}],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
    with open_raster(
        save_raster(directory / "s.tif", make_noise(9, 9), Affine(1, 0, 7e5, 0, -1, 66e5), local)
    ) as file:
        return read_grid(file, crs)


@pytest.mark.parametrize(
    ("name", "unit", "crs", "epsg"),
    [
        ("RGF93 / Lambert-93", '"metre",1', None, 2154),
        ("RGF93 / Lambert-93", '"foot",0.3048', None, None),
        ("Lambert", '"metre",1', None, None),
        ("Quarry", '"metre",1', "EPSG:2154", 2154),
    ],
)
def test_local_cs_is_resolved_by_exact_name_or_crs_option(tmp_path, name, unit, crs, epsg):
    assert read_local_grid(tmp_path, name, unit, crs).crs.to_epsg() == epsg


def test_local_crs_cannot_be_projected_to_national_crs(tmp_path):
    with pytest.raises(RoadExtractError, match="Quarry cannot be converted"):
        project_outline(
            read_local_grid(tmp_path, "Quarry"), read_local_grid(tmp_path, "Quarry", crs="EPSG:2154")
        )


@pytest.fixture
def incompatible_proj_environment(tmp_path):
    """An environment whose PROJ_LIB names an outdated database, as PostGIS's installer sets it."""
    if not (bundled := PROJDataFinder().search_wheel()):
        pytest.skip("needs rasterio's own PROJ database")
    shutil.copy(f"{bundled}/proj.db", tmp_path)
    with closing(sqlite3.connect(tmp_path / "proj.db")) as database, database:
        database.execute("UPDATE metadata SET value = 1 WHERE key = 'DATABASE.LAYOUT.VERSION.MINOR'")
    save_raster(tmp_path / "s.tif", make_noise(9, 9), Affine(1, 0, 0, 0, -1, 8_399_738), "EPSG:3857")
    return os.environ | {"PROJ_LIB": str(tmp_path)}


def test_command_ignores_incompatible_proj_database(tmp_path, incompatible_proj_environment):
    process = run_process("info", tmp_path / "s.tif", "--json", env=incompatible_proj_environment)
    assert json.loads(process.stdout)["pixel_m"] == pytest.approx([0.5, 0.5], abs=0.002)  # At latitude 60.
    assert not process.stderr


def test_library_keeps_proj_variables_and_reports_them(tmp_path, incompatible_proj_environment):
    script = (
        "import os, sys, roadextract\n"
        "try: roadextract.info(sys.argv[1])\n"
        "except roadextract.RoadExtractError as error: print(error, os.environ['PROJ_LIB'])"
    )
    command = [sys.executable, "-c", script, tmp_path / "s.tif"]
    output = subprocess.check_output(command, env=incompatible_proj_environment, text=True)
    assert "Unset PROJ_DATA and PROJ_LIB" in output
    assert output.strip().endswith(str(tmp_path))
