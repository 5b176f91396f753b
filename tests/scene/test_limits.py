"""Input that exceeds a documented limit is rejected before processing."""

import pytest

from roadextract.scene import limits
from tests.scenes import CRS, make_noise, save_raster
from tests.support import run_command, run_failing_command


@pytest.mark.parametrize(
    "profile",
    [{"compress": "deflate", "blockysize": 2500}, {"driver": "JPEG", "progressive": True}],
)
def test_file_decoded_in_full_has_size_limit(tmp_path, monkeypatch, profile):
    monkeypatch.setattr(limits, "MAX_BLOCK_BYTES", 500_000)
    assert "gdal_translate" in run_failing_command(
        "info", save_raster(tmp_path / "single_block.img", make_noise(2500, 100), **profile)
    )
    assert run_command(
        "info",
        save_raster(tmp_path / "rows.img", make_noise(2500, 100), driver=profile.get("driver", "GTiff")),
    )


def test_oversized_scene_requires_area_of_interest(tmp_path):
    (tmp_path / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="500000" rasterYSize="500000"><SRS>{CRS}</SRS>'
        "<GeoTransform>250000,1,0,4500000,0,-1</GeoTransform>"
        '<VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    assert "--bounds" in run_failing_command("info", tmp_path / "huge.vrt")
    assert run_command("info", tmp_path / "huge.vrt", "--bounds", "500000,4300000,500100,4300100")[
        "size_px"
    ] == [
        100,
        100,
    ]
