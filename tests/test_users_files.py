"""No command removes or changes a file that it did not write, even with `--overwrite`."""

import shutil

import geopandas
import numpy as np
import pytest
from click.testing import CliRunner

from roadextract.cli import main
from tests.runs import TINY
from tests.scenes import CRS, save_town, town
from tests.support import run_command

COMMANDS = [
    "predict town.tif --model MODEL --probability --preview -o out/r.gpkg",
    "vectorize roads.mask.tif -o out/r.shp",
    "vectorize roads.mask.tif -o out/r.parquet",
    "compare roads.gpkg map.gml -o out/d.geojson",
    "update map.gml diff.gpkg --accept rank>0 -o out/u.gpkg",
    "evaluate --truth roads.mask.tif --proposal roads.mask.tif --errors out",
    "qgis-plugin -o out/plugin.zip",
    "train town.tif --labels map.gml --recipe tiny.toml --steps 1 -o out/run",
]


def read_tree(root):
    return {path: path.read_bytes() for path in sorted(root.rglob("*")) if path.is_file()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, stub_model):
    root = tmp_path_factory.mktemp("inputs")
    run_command("predict", save_town(root / "town.tif"), "--model", stub_model, "-o", root / "roads.gpkg")
    geopandas.GeoSeries(town(400, 0)[2][1:], crs=CRS).to_file(root / "map.gml", XSISCHEMA="OFF")
    run_command("compare", root / "roads.gpkg", root / "map.gml", "-o", root / "diff.gpkg")
    (root / "tiny.toml").write_text(TINY)
    return root


@pytest.mark.parametrize(("seed", "command"), list(enumerate(COMMANDS)))
def test_user_files_are_preserved_by_every_command(inputs, stub_model, tmp_path, monkeypatch, seed, command):
    rng, home = np.random.default_rng(seed), shutil.copytree(inputs, tmp_path / "home")
    monkeypatch.chdir(home)
    (out := home / "out").mkdir()
    args, original = [str(stub_model) if arg == "MODEL" else arg for arg in command.split()], read_tree(home)
    run_command(*args)
    written = read_tree(out)
    assert read_tree(home) == original | written
    for _ in range(3):
        # Delete some outputs, replace one with a user's file, and add a user's file to each directory.
        untracked = {path.with_name("notes.txt"): b"mine" for path in written}
        untracked[list(written)[rng.integers(len(written))]] = b"mine"
        shutil.rmtree(out)
        for path, content in ({p: c for p, c in written.items() if rng.random() < 0.7} | untracked).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        CliRunner().invoke(main, [*args, "--overwrite"], catch_exceptions=False)
        after = read_tree(home)
        assert [path for path, content in (original | untracked).items() if after.get(path) != content] == []
