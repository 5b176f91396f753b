"""Failures, interruptions and secrets while tiles are fetched."""

import base64
import re
import signal
import subprocess
import threading
import time

import geopandas
import numpy as np
import pytest

import roadextract
from tests import servers
from tests.scenes import read_band
from tests.servers import Response
from tests.support import build_command_line, run_command, run_failing_command, wait_until

BBOX = "-71.06,42.35,-71.052,42.356"


@pytest.fixture
def predict(world, stub_model, tmp_path):
    """Return a function that builds the arguments of a run that writes `<name>.gpkg`."""

    def build_arguments(name, url=world.template):
        return "predict", url, "--bbox", BBOX, "--model", stub_model, "-o", tmp_path / f"{name}.gpkg"

    return build_arguments


def test_output_is_identical_when_20_percent_of_responses_fail(world, predict, tmp_path):
    run_command(*predict("baseline"))
    world.reset_state()
    faults = servers.inject_faults(world, seed=1)
    run_command(*predict("faulty"))
    assert len(faults) == 7 and world.max_concurrent <= 6
    assert read_band(tmp_path / "baseline.mask.tif").any()
    assert np.array_equal(read_band(tmp_path / "baseline.mask.tif"), read_band(tmp_path / "faulty.mask.tif"))


def test_missing_tile_is_nodata_and_failed_tile_aborts_run(world, predict, tmp_path):
    def measure_coverage(name):
        return geopandas.read_file(tmp_path / f"{name}.gpkg", layer="coverage").to_crs(32619).area.sum()

    run_command(*predict("full"))
    inner = sorted(world.images)[len(world.images) // 2]
    world.response_override = lambda request: Response(404) if request.path == inner else None
    run_command(*predict("partial"))
    assert measure_coverage("full") - measure_coverage("partial") == pytest.approx(226**2, rel=0.1)

    corner = min(world.images)
    world.reset_state()
    for failure in (
        Response(500),
        Response(200, b"<html>Quota exceeded</html>"),
        Response(200),
        Response(401),
    ):
        world.response_override = lambda request, failure=failure: failure if request.path == corner else None
        assert world.url in run_failing_command(*predict("failed"))
        assert not (tmp_path / "failed.gpkg").exists()
    world.response_override = lambda request: None
    run_command(*predict("failed"))
    assert np.array_equal(read_band(tmp_path / "full.mask.tif"), read_band(tmp_path / "failed.mask.tif"))
    assert world.images[inner] == 1


def read_coverage(path):
    return geopandas.read_file(path, layer="coverage").union_all()


def parse_tile_index(request):
    return tuple(map(int, re.findall(r"/(\d+)", request.path)[-2:]))


@pytest.mark.parametrize(
    ("is_absent", "sample_size"),
    [(lambda column, row: column % 4 < 2, 1), (lambda column, row: column % 2 == row % 2 == 0, 64)],
    ids=["found by their neighbours", "found by the sample"],
)
def test_placeholder_and_forbidden_tiles_give_the_coverage_of_missing_ones(
    is_absent, sample_size, world, predict, tmp_path, monkeypatch
):
    monkeypatch.setattr("roadextract.scene.services.source.MAX_PROBES", sample_size)
    placeholder = np.full((256, 256, 3), 90, np.uint8)
    placeholder[100:108] = 220  # Its text would be detected as a road.
    responses = {
        "missing": Response(404),
        "forbidden": Response(403),
        "placeholder": servers.encode_png(placeholder),
    }
    run_command(*predict("complete"))
    for name, response in responses.items():
        world.response_override = lambda request, response=response: (
            is_absent(*parse_tile_index(request)) and response
        )
        run_command(*predict(name))
    expected = read_coverage(tmp_path / "missing.gpkg")
    assert 0.1 < expected.area / read_coverage(tmp_path / "complete.gpkg").area < 0.9
    for name in ("forbidden", "placeholder"):
        assert read_coverage(tmp_path / f"{name}.gpkg").equals(expected)
        assert np.array_equal(
            read_band(tmp_path / f"{name}.mask.tif"), read_band(tmp_path / "missing.mask.tif")
        )


def test_service_with_only_placeholders_is_rejected(world, predict):
    placeholder = servers.encode_png(np.eye(256, dtype=np.uint8) * 200)
    world.response_override = lambda request: placeholder
    assert "has no imagery there" in run_failing_command(*predict("roads"))


@pytest.mark.parametrize("allowed_count", [0, 10])
def test_expired_key_stops_the_run_and_leaves_no_holes(allowed_count, world, predict, tmp_path):
    run_command(*predict("complete"))
    world.reset_state()
    world.response_override = lambda request: len(world.requests) > allowed_count and Response(403)
    assert "denies access (HTTP 403)" in run_failing_command(*predict("resumed"))
    world.reset_state()
    run_command(*predict("resumed"))
    assert np.array_equal(read_band(tmp_path / "complete.mask.tif"), read_band(tmp_path / "resumed.mask.tif"))


def test_transient_403_leaves_no_hole(world, predict, tmp_path):
    run_command(*predict("complete"))
    world.reset_state()
    world.response_override = lambda request: (
        sum(parse_tile_index(request)) % 3 == 0
        and [each.path for each in world.requests].count(request.path) == 1
        and Response(403)
    )
    run_command(*predict("throttled"))
    assert read_coverage(tmp_path / "throttled.gpkg").equals(read_coverage(tmp_path / "complete.gpkg"))


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_resumed_run_fetches_only_remaining_tiles_and_stores_no_secret(signum, world, predict, tmp_path):
    release = threading.Event()

    def hang_halfway(request):
        if len(world.requests) > 15 and not release.is_set():
            release.wait(60)
            return Response(0)

    def build_arguments(token):
        url = world.template.replace("//", "//me:S3CRET@").replace("/{z}", "/S3CRET/{z}")
        return *predict("roads", f"{url}?key=S3CRET&token={token}"), "--preview", "-v"

    def has_secret():
        files = [file for file in tmp_path.rglob("*") if file.is_file()]
        return any("S3CRET" in file.name or b"S3CRET" in file.read_bytes() for file in files)

    def reset_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job inherits SIG_IGN.

    world.response_override = hang_halfway
    with subprocess.Popen(
        build_command_line(*build_arguments("old")), stderr=subprocess.PIPE, preexec_fn=reset_sigint
    ) as process:
        wait_until(lambda: world.concurrent == 6 and len(world.requests) > 20, process)
        time.sleep(0.1)
        process.send_signal(signum)
        assert b"S3CRET" not in process.communicate(timeout=20)[1]
    release.set()
    assert world.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:S3CRET').decode()}"
    assert not has_secret()
    next(tmp_path.glob("roads.gpkg.work/tiles/*")).write_bytes(b"")  # As after a power failure.
    before = len(world.images)
    assert "S3CRET" not in str(run_command(*build_arguments("new")))
    assert before > 10 and len(world.images) == len({path.partition("?")[0] for path in world.images}) + 1
    assert not has_secret() and not (tmp_path / "roads.gpkg.work").exists()


def test_plot_reuses_cached_tiles(world, stub_model):
    network = roadextract.predict(world.template, bbox=tuple(map(float, BBOX.split(","))), model=stub_model)
    assert network.plot().images and network.length_km > 1
    assert set(world.images.values()) == {1}
