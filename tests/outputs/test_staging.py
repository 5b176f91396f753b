"""Overwrite protection for sidecars and the work directory."""

import pytest
import rasterio
from PIL import Image

from tests.directories import read_directory
from tests.support import run_command, run_failing_command


@pytest.mark.parametrize("existing", ["r.dbf", "r.nodes.shp", "r.coverage.prj", "r.qml", "r.shp.json"])
def test_existing_shapefile_component_blocks_output(mask, tmp_path, existing):
    (tmp_path / existing).write_text("user")
    assert f"{existing} already exists" in run_failing_command("vectorize", mask, "-o", tmp_path / "r.shp")
    assert read_directory(tmp_path) == {existing: b"user"}


def test_overwrite_removes_stale_shapefile_index_and_crs(mask, tmp_path):
    run_command("vectorize", mask, "-o", tmp_path / "r.shp")
    (tmp_path / "r.qix").touch()
    with rasterio.open(mask) as file:
        Image.fromarray(file.read(1) * 255).save(image_path := mask.with_suffix(".png"))
    run_command("vectorize", image_path, "--gsd", 1, "-o", tmp_path / "r.shp", "--overwrite")
    assert not [name for name in read_directory(tmp_path) if name.endswith((".qix", ".prj"))]
    assert "not georeferenced" in run_failing_command(
        "vectorize", image_path, "--gsd", 1, "-o", tmp_path / "r.geojson"
    )


@pytest.mark.parametrize("suffix", [".prj", ".qml"])
def test_input_sidecar_is_not_replaced(mask, suffix):
    arguments = "vectorize", mask, "-o", mask.with_suffix(".shp"), "--overwrite"
    mask.with_suffix(suffix).write_text("user")
    assert "belongs to the input" in run_failing_command(*arguments)
    mask.with_suffix(suffix).unlink()
    run_command(*arguments)
    run_command(*arguments)


def test_work_directory_allows_os_metadata_but_not_user_files(mask, tmp_path):
    (work_directory := tmp_path / "r.gpkg.work").mkdir()
    (work_directory / "notes.txt").write_text("user")
    assert "holds other files" in run_failing_command("vectorize", mask, "-o", tmp_path / "r.gpkg")
    (work_directory / "notes.txt").rename(work_directory / ".DS_Store")
    run_command("vectorize", mask, "-o", tmp_path / "r.gpkg")
    assert not work_directory.exists()
