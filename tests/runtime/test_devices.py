"""Device selection, with and without torch."""

import sys

import pytest

from roadextract.runtime import devices
from tests.support import run_failing_command


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)


def test_commands_that_require_torch_report_its_absence(no_torch, tmp_path, scene):
    assert "Training needs torch" in run_failing_command("train", scene, "-o", tmp_path / "run")
    assert "Intel Macs" in run_failing_command("info", "dswfnet")
    line = run_failing_command("predict", scene, "-o", tmp_path / "roads.gpkg", "--device", "cuda")
    assert "torch is not installed. Use --device cpu." in line
    assert list(tmp_path.iterdir()) == [scene]


def test_auto_device_falls_back_to_cpu_with_warning_without_torch(no_torch, monkeypatch, caplog):
    monkeypatch.setattr(devices, "_has_cuda_device", lambda: True)
    assert devices.choose_device("auto") == "cpu"
    assert "torch is not installed" in caplog.text
