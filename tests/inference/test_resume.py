"""Resuming after interruption, and invariance of the result to block size and worker count."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine

import roadextract
from examples.draw_town import CORNER
from roadextract.inference import predictor
from roadextract.inference.blend import Blend
from tests.scenes import METRE_GRID, read_band, read_roads, save_raster, save_town, town, warp_raster
from tests.support import build_command_line, run_command, run_failing_command, run_process, wait_until

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
SMALL_BLOCKS = {"window_px": 128, "block_windows": 2, "tta": "none"}
MANY_BLOCKS = "--window", 64, "--overlap", 8, "--probability"


def assert_outputs_equal(a, b):
    probabilities = (read_band(path.with_suffix(".probability.tif")) for path in (a, b))
    assert np.array_equal(*probabilities, equal_nan=True)
    assert read_roads(a).equals(read_roads(b))


def list_blocks(output):
    return [path for path in output.parent.glob(f"{output.name}.work/blocks/*/*") if not path.suffix]


def run_interrupted(monkeypatch, block_count, *args, **options):
    """Run `predict` and interrupt it once it has saved `block_count` blocks."""
    saved, save_block = [], Blend.save_block

    def save_or_interrupt(self, block, sums):
        if len(saved) >= block_count:
            raise KeyboardInterrupt
        saved.append(block)
        save_block(self, block, sums)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Blend, "save_block", save_or_interrupt)
        roadextract.predict(*args, **options)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A scene of several blocks, and its uninterrupted result."""
    directory = tmp_path_factory.mktemp("reference")
    scene = save_raster(directory / "scene.tif", town()[0])
    run_command("predict", scene, "-o", directory / "r.gpkg", *MANY_BLOCKS)
    return scene, directory / "r.gpkg"


@pytest.mark.parametrize("seed", range(4))
def test_result_is_invariant_to_blocks_workers_and_resuming(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    scene = [save_town(tmp_path / "town.tif")]
    if seed % 2:
        scene = [warp_raster(scene[0], tmp_path / "degrees.tif", "EPSG:4326")]
    if seed == 3:
        scene.append(
            save_raster(tmp_path / "east.tif", town()[0][:300, :200], METRE_GRID @ Affine.translation(380, 0))
        )
    common = {"window_px": 128, "overlap_px": int(rng.integers(0, 60)), "probability": True}
    roadextract.predict(scene, tmp_path / "a.gpkg", **common, workers=1, block_windows=50)
    other = common | {"workers": int(rng.integers(2, 6)), "block_windows": int(rng.integers(1, 3))}
    run_interrupted(monkeypatch, int(rng.integers(1, 3)), scene, tmp_path / "b.gpkg", **other)
    roadextract.predict(scene, tmp_path / "b.gpkg", **other)
    assert_outputs_equal(tmp_path / "a.gpkg", tmp_path / "b.gpkg")


@pytest.fixture
def stopped(tmp_path, monkeypatch, stub_model):
    """The keywords of a run that was stopped after two of its four blocks, and those blocks' contents."""
    member = save_town(tmp_path / "member.tif")
    rasterio.shutil.copy(member, tmp_path / "scene.vrt", driver="VRT")
    model = shutil.copytree(stub_model, tmp_path / "model")
    keywords = {"scene": tmp_path / "scene.vrt", "output": tmp_path / "r.gpkg", "model": model, "workers": 1}
    run_interrupted(monkeypatch, 2, **keywords, **SMALL_BLOCKS)
    blocks = read_blocks(keywords["output"])
    assert len(blocks) >= 2
    return keywords | SMALL_BLOCKS, blocks


def read_blocks(output):
    return {path: path.read_bytes() for path in list_blocks(output)}


@pytest.mark.parametrize("change", ["nothing", "member", "sidecar", "weights", "version"])
def test_outdated_blocks_are_neither_used_nor_deleted(stopped, tmp_path, monkeypatch, caplog, change):
    (keywords, blocks), member = stopped, tmp_path / "member.tif"
    if change == "member":  # the same size, times and histogram
        times = member.stat()
        save_raster(member, town(400, 0)[0][::-1], town(400, 0)[1])
        os.utime(member, ns=(times.st_atime_ns, times.st_mtime_ns))
    elif change == "sidecar":
        (tmp_path / "member.tif.aux.xml").write_text("<PAMDataset/>")
    elif change == "weights":
        (tmp_path / "model/weights.safetensors").write_bytes(b" ")
    elif change == "version":
        monkeypatch.setattr("roadextract.inference.resuming.__version__", "99")
    computed, compute = [], predictor.compute_block
    monkeypatch.setattr(predictor, "compute_block", lambda *a: computed.append(1) or compute(*a))
    roadextract.predict(**keywords)
    is_changed = change != "nothing"
    assert len(computed) == (4 if is_changed else 4 - len(blocks))
    assert read_blocks(keywords["output"]) == (blocks if is_changed else {})
    assert ("cannot be used" in caplog.text) == is_changed
    roadextract.predict(**keywords, overwrite=True)
    assert not (tmp_path / "r.gpkg.work").exists()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"tta": "flip"}, "`tta` was none"),
        ({"nodata": 0}, "`nodata` was not set"),
        ({"block_windows": 3}, "block_windows was 2"),
        ({"bounds": (CORNER[0], CORNER[1] - 200, CORNER[0] + 200, CORNER[1])}, "extent was all"),
        ({"scene": "2023/scene.vrt"}, "the first file was .*scene.vrt"),
    ],
)
def test_other_options_are_rejected_until_overwrite(stopped, tmp_path, monkeypatch, change, expected):
    keywords, blocks = stopped
    monkeypatch.chdir(tmp_path)
    rasterio.shutil.copy(save_town(tmp_path / "2023/member.tif"), "2023/scene.vrt", driver="VRT")
    with pytest.raises(roadextract.RoadExtractError, match=expected):
        roadextract.predict(**keywords | change)
    assert read_blocks(keywords["output"]) == blocks
    roadextract.predict(**keywords | change, overwrite=True)
    assert not (tmp_path / "r.gpkg.work").exists()


def test_another_command_with_the_same_output_keeps_the_blocks(stopped, tmp_path):
    keywords, blocks = stopped
    run_command(
        "vectorize", save_raster(tmp_path / "mask.tif", np.eye(64, dtype="uint8")), "-o", keywords["output"]
    )
    assert read_blocks(keywords["output"]) == blocks


@posix
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_interrupted_run_keeps_earlier_outputs_and_resumes(reference, tmp_path, stop):
    output = tmp_path / "r.gpkg"
    run_command("predict", save_town(tmp_path / "other.tif"), "-o", output)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    command = "predict", reference[0], "-o", output, "--overwrite", *MANY_BLOCKS
    with subprocess.Popen(
        build_command_line(*command),
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: list_blocks(output), process)
        process.send_signal(signal.SIGSTOP)
        try:
            assert "Another run" in run_failing_command(*command)
        finally:
            process.send_signal(getattr(signal, stop))
            process.send_signal(signal.SIGCONT)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == earlier
    assert "Resuming" in run_process(*command).stderr
    assert_outputs_equal(output, reference[1])
    assert not output.with_name("r.gpkg.work").exists()


def test_run_interrupted_between_renames_resumes_without_overwrite(tmp_path, monkeypatch):
    command, replace = ("predict", save_town(tmp_path / "s.tif"), "-o", tmp_path / "r.gpkg"), Path.replace

    def replace_locked(self, target):
        if target.suffix == ".gpkg":
            raise PermissionError(13, "Permission denied")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_locked)
        assert "run the same command again" in run_failing_command(*command)
    assert (tmp_path / "r.mask.tif").exists()
    assert run_command(*command)["length_km"] > 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.gpkg", "r.mask.qml", "r.mask.tif", "s.tif"]


@posix
@pytest.mark.parametrize("max_bytes", [100_000, 1_000_000])  # a block fails; an output fails
def test_failed_write_leaves_no_output(reference, tmp_path, max_bytes):
    import resource

    scene = save_raster(tmp_path / "in" / "tiled.tif", town()[0], tiled=True)
    command = "predict", scene, "-o", tmp_path / "r.gpkg", "-q", *MANY_BLOCKS
    process = run_process(
        *command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes,) * 2)
    )
    assert process.returncode == 1
    assert "Cannot write" in process.stderr.splitlines()[-1]
    assert "Traceback" not in process.stderr
    assert not [path for path in tmp_path.iterdir() if path.is_file()]
    run_command(*command)
    assert_outputs_equal(tmp_path / "r.gpkg", reference[1])


def test_insufficient_disk_space_is_rejected_before_inference(tmp_path, monkeypatch):
    usage = predictor.shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(predictor.shutil, "disk_usage", lambda directory: usage)
    assert "working space" in run_failing_command(
        "predict", save_town(tmp_path / "s.tif"), "-o", tmp_path / "r.gpkg"
    )


@posix
def test_dask_result_is_unchanged_by_worker_failure(reference, tmp_path):
    info_file, output = tmp_path / "scheduler.json", tmp_path / "r.gpkg"
    local = (
        "--host",
        "127.0.0.1",
        "--scheduler-file",
        info_file,
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    processes = []

    def start_process(command):
        processes.append(subprocess.Popen(list(map(str, command)), cwd=tmp_path, stderr=subprocess.DEVNULL))
        return processes[-1]

    try:
        scheduler = start_process([sys.executable, "-m", "dask", "scheduler", "--port", 0, *local])
        workers = [
            start_process([sys.executable, "-m", "dask", "worker", "--no-nanny", "--nthreads", 1, *local])
            for _ in "ab"
        ]
        wait_until(lambda: info_file.exists() and info_file.stat().st_size, scheduler)
        url = json.loads(info_file.read_text())["address"]
        with pytest.importorskip("distributed").Client(url) as client:
            client.wait_for_workers(2, 100)
        job = start_process(
            build_command_line("predict", reference[0], "-o", output, "--scheduler", url, *MANY_BLOCKS)
        )
        wait_until(lambda: list_blocks(output), job)
        workers[0].kill()
        assert len(list_blocks(output)) < 16
        assert job.wait(200) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert_outputs_equal(output, reference[1])
