"""Process-level behaviour of the command: imports, help and encodings."""

import os
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import click
import geopandas
import pytest
import shapely
from click.testing import CliRunner

from roadextract.cli import main
from tests.support import run_process


def list_imported_modules(*arguments):
    """Run the command in a new process, and return the packages that it imported."""
    script = (
        "import sys; from roadextract.cli import main; main(standalone_mode=False);"
        "print(*(name for name, module in sys.modules.items() if module)); import pandas"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return set(process.stdout.splitlines()[-1].split())


def test_help_does_not_import_numpy():
    loaded = list_imported_modules("predict", "--help")
    assert "click" in loaded
    assert "numpy" not in loaded


@pytest.mark.parametrize("name", main.commands)
def test_help_lists_each_option_once_and_shows_valid_examples(name):
    command, text = main.commands[name], CliRunner().invoke(main, [name, "--help"]).stdout
    expected = [option.opts[-1] for option in command.params if isinstance(option, click.Option)]
    assert sorted(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)) == sorted([*expected, "--help"])
    examples = re.findall(rf"^ +roadextract {name} (.*)", text, re.MULTILINE)
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example))


def test_help_groups_options_by_subject():
    text = CliRunner().invoke(main, ["predict", "--help"]).stdout
    groups = {section.split(" options:")[0]: section for section in text.split("\n\n")}
    assert "--overwrite" in groups["Output"]
    assert "--aoi-layer" in groups["Area of interest"]
    assert "--json" in groups["General"]


def test_predict_leaves_pandas_unloaded_but_importable(tmp_path, scene, stub_model):
    loaded = list_imported_modules("predict", scene, "--model", stub_model, "-o", tmp_path / "r.gpkg")
    assert "pyogrio" in loaded
    assert not {"pandas", "torch"} & loaded


def test_cli_reads_and_writes_parquet(tmp_path, scene, stub_model):
    aoi, output = tmp_path / "aoi.parquet", tmp_path / "r.parquet"
    geopandas.GeoDataFrame(geometry=[shapely.box(-179, -80, 179, 80)], crs=4326).to_parquet(aoi)
    result = run_process("predict", scene, "--model", stub_model, "--aoi", aoi, "-o", output)
    assert result.returncode == 0, result.stderr
    assert len(geopandas.read_parquet(output))


@pytest.mark.parametrize(("supervised", "expected"), [("1", "a[1].tif"), ("", "a1.tif")])
def test_supervised_arguments_are_not_glob_expanded_on_windows(monkeypatch, tmp_path, supervised, expected):
    (tmp_path / "a1.tif").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROADEXTRACT_SUPERVISED", supervised)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["roadextract", "a[1].tif"])
    with pytest.raises(click.UsageError) as exc_info:
        main(standalone_mode=False)
    assert expected in exc_info.value.message


def test_unencodable_file_name_is_escaped_on_stdout(tmp_path):
    output = tmp_path / "Łańcut.zip"
    result = run_process("qgis-plugin", "-o", output, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert result.returncode == 0, result.stderr
    assert r"\u0141a\u0144cut.zip" in result.stdout
    assert output.is_file()
