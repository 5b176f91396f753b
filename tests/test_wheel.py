"""The package as pip installs it, away from the checkout."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.scenes import compute_f1, save_town, town

ROOT = Path(__file__).parents[1]
# The installed command, under an audit hook that ends it at Python's first use of a socket.
OFFLINE = """
import os, runpy, sys
sys.addaudithook(lambda event, args: event in ("socket.connect", "socket.getaddrinfo") and os._exit(9))
import roadextract
assert roadextract.__file__.startswith(os.environ["PYTHONPATH"]), roadextract.__file__
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_installed_wheel_predicts_offline_and_writes_plugin(tmp_path):
    site = tmp_path / "site"

    def run_python(*args, **options):
        subprocess.run([sys.executable, *map(str, args)], check=True, timeout=240, **options)

    def run_installed(*args):
        env = os.environ | {"PYTHONPATH": str(site)}
        run_python("-B", "-c", OFFLINE, site / "bin/roadextract", *args, cwd=tmp_path, env=env)

    def read_mtimes():
        return {path: path.stat().st_mtime_ns for path in site.rglob("*")}

    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    flags = "--no-deps", "--no-index", "--no-compile", "--disable-pip-version-check"
    run_python("-m", "pip", "install", "-q", *flags, "--target", site, *tmp_path.glob("*.whl"))
    before = read_mtimes()

    run_installed("predict", save_town(tmp_path / "town.tif"), "-o", "roads.gpkg")
    assert compute_f1(town(400, 0)[2], tmp_path / "roads.gpkg") > 0.7
    run_installed("qgis-plugin", "-o", "plugin.zip")
    with zipfile.ZipFile(tmp_path / "plugin.zip") as archive:
        names = {Path(name).name for name in archive.namelist()}
        assert names > {path.name for path in (ROOT / "roadextract/qgis").iterdir() if path.is_file()}
        assert archive.read("roadextract_plugin/program.txt").decode() == str(site / "bin/roadextract")
    assert read_mtimes() == before  # simulates a read-only directory, as root ignores permissions
