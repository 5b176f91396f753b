"""Writing the QGIS plugin's zip."""

import shutil
import sys
import zipfile
from types import SimpleNamespace

from roadextract.cli.plugin_zip import find_own_executable
from tests.support import run_command, run_failing_command


def test_plugin_zip_is_replaced_only_with_overwrite(tmp_path):
    run_command("qgis-plugin", "-o", output := tmp_path / "plugin.zip")
    assert "--overwrite" in run_failing_command("qgis-plugin", "-o", output)
    assert "must end in .zip" in run_failing_command("qgis-plugin", "-o", tmp_path / "plugin")
    run_command("qgis-plugin", "-o", output, "--overwrite")
    assert zipfile.is_zipfile(output) and list(tmp_path.iterdir()) == [output]


def test_find_own_executable_handles_windows_exe_suffix(tmp_path, monkeypatch):
    (tmp_path / "roadextract.exe").touch(0o755)
    monkeypatch.setattr(shutil, "sys", SimpleNamespace(platform="win32"))
    windows = SimpleNamespace(NeedCurrentDirectoryForExePath=lambda name: False)
    monkeypatch.setattr(shutil, "_winapi", windows, raising=False)
    monkeypatch.setenv("PATHEXT", ".exe")
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "roadextract")])
    assert find_own_executable() == str(tmp_path / "roadextract.exe")
