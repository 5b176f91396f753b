"""What applies only to release 0.1.0, whose outputs have no checksum."""

from pathlib import Path

import pytest

from tests.directories import read_directory
from tests.support import run_failing_command

pytestmark = pytest.mark.parametrize("version", ["0.1.0"])


def test_overwrite_keeps_its_outputs(expected):
    for suffix in ("gpkg", "geojson", "fgb", "parquet", "shp"):
        before, output = read_directory(Path(suffix)), f"{suffix}/roads.{suffix}"
        assert "no checksum" in run_failing_command(
            "predict", "town.tif", "--model", "model", "-o", output, "--overwrite"
        )
        assert read_directory(Path(suffix)) == before
