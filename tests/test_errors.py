"""Messages use option names in the CLI, and keyword names in Python."""

import logging
import pickle
import subprocess
import sys

import pytest

import roadextract
from roadextract import RoadExtractError, VectorSource
from roadextract.errors import mark_public
from tests.scenes import make_noise, save_raster
from tests.support import run_failing_command


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--window must be even.", "`window_px` must be even."),
        ("Use --overwrite, or choose another -o.", "Use `overwrite=True`, or choose another `output`."),
        ("Choose one with --aoi-layer.", "Choose one with `aoi=VectorSource(..., layer=...)`."),
        ("Leave out: --road-value, --tta (--gsd).", "Leave out: `road_values`, `tta` (`gsd_m`)."),
        ("Run `predict A -o b.png`.", "Run `predict A -o b.png`."),
        ("a--window, --gsd.tif and d/--crs are empty.", "a--window, --gsd.tif and d/--crs are empty."),
    ],
)
def test_python_error_uses_keyword_names(message, expected):
    assert str(RoadExtractError(message)) == expected


def test_path_arguments_stay_verbatim_and_survive_pickling():
    @mark_public
    def raise_error(directory, files, aoi):
        raise RoadExtractError(f"{directory}/b -o c.tif, {files[0]} and {aoi.path} need --gsd.")

    with pytest.raises(RoadExtractError) as caught:
        raise_error("a", ["x --gsd 2.tif"], aoi=VectorSource("y -o z.shp"))
    expected = "a/b -o c.tif, x --gsd 2.tif and y -o z.shp need `gsd_m`."
    assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == expected


def test_error_uses_option_in_cli_and_keyword_in_python(tmp_path):
    image = save_raster(tmp_path / "a --tta d4.png", make_noise(64, 64), None, None, driver="PNG")
    line = run_failing_command("predict", image, "-o", tmp_path / "roads.gpkg")
    assert "--gsd" in line
    with pytest.raises(RoadExtractError, match=r"a --tta d4.png") as caught:
        roadextract.predict(image)
    assert line == "Error: " + str(caught.value).replace("`gsd_m`", "--gsd")


def test_only_package_log_records_are_translated(caplog):
    for name in ("roadextract.scene", "roadextractor"):
        logging.getLogger(name).warning("%s needs --gsd.", "a -o b.tif")
    assert caplog.messages == ["a -o b.tif needs `gsd_m`.", "a -o b.tif needs --gsd."]


def test_library_preserves_host_logging_configuration(stub_model, scene):
    program = f"""
import logging, rasterio

def get_state():
    return logging.getLogRecordFactory(), [*logging.root.handlers], [*logging.getLogger("rasterio").handlers]

before = get_state()
import roadextract
roadextract.predict({str(scene)!r}, model={str(stub_model)!r})
assert get_state() == before
logging.getLogger("roadextract.scene").warning("%s needs --gsd.", "https://host.test/a.tif?key=S3CRET")
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert process.stderr.splitlines() == ["https://host.test/a.tif needs `gsd_m`."]


def test_records_are_redacted_after_the_host_program_replaces_the_handlers(monkeypatch, caplog):
    logger = logging.getLogger("roadextract")
    monkeypatch.setattr(logger, "handlers", [])
    mark_public(logger.warning)("Reading %s.", "https://host.test/a.tif?key=S3CRET")
    assert caplog.messages == ["Reading https://host.test/a.tif."]
