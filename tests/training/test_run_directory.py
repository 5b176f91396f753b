"""The run directory preserves the user's files and stores no credentials."""

import json
from pathlib import Path

import pytest

from roadextract import load_model
from roadextract.io.vectors import VectorSource
from roadextract.labels.dataset import DataSet
from roadextract.scene.options import SceneOptions
from roadextract.training.data.tile_builder import list_data_sets
from roadextract.training.recipe import Recipe
from tests.runs import TINY, make_training_job
from tests.support import run_command, run_failing_command

USER_FILES = (
    "tiles/3",
    "tiles/scene.tif",
    "errors/notes.txt",
    "results.md",
    "model/notes.txt",
    "lock",
    "scratch-user/tile",
    ".DS_Store",
)


def read_files(run_dir):
    return {path: path.read_bytes() for path in run_dir.rglob("*") if path.is_file()}


def add_user_files(run_dir, names=USER_FILES):
    for name in names:
        (run_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (run_dir / name).write_text("user data")


def remove_result(run_dir):
    metadata = json.loads((run_dir / "run.json").read_text())
    del metadata["result"]
    (run_dir / "run.json").write_text(json.dumps(metadata))


@pytest.fixture
def command(data, recipe, tmp_path):
    return *make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run"


@pytest.mark.parametrize(
    "content", ['{"experiment": "unet"}', '{"key": "a", "recipe": "b"}', "[1]", "no JSON"]
)
def test_directory_of_another_program_is_rejected_unchanged(command, tmp_path, content):
    add_user_files(run_dir := tmp_path / "run")
    (run_dir / "run.json").write_text(content)
    before = read_files(run_dir)
    assert "not a training run" in run_failing_command(*command, "--overwrite")
    assert read_files(run_dir) == before


def test_untracked_and_modified_files_are_preserved(command, tmp_path):
    add_user_files(
        run_dir := tmp_path / "run", [".DS_Store", "scratch-0123456789ab/tiles/0"]
    )  # as after a kill
    run_command(*command)
    assert not list(run_dir.glob("scratch-*"))
    add_user_files(run_dir)
    run_command(*command)
    run_command(*command, "--seed", 1, "--overwrite")
    assert "seed = 1" in (run_dir / "recipe.toml").read_text()
    assert {(run_dir / name).read_text() for name in USER_FILES} == {"user data"}
    for name in ("recipe.toml", "model/card.json"):
        original = (run_dir / name).read_bytes()
        (run_dir / name).write_bytes(original + b"\n")
        before = read_files(run_dir)
        assert Path(name).name in run_failing_command(*command, "--overwrite")
        assert read_files(run_dir) == before
        (run_dir / name).write_bytes(original)


@pytest.mark.parametrize("has_manifest", [True, False])
def test_corrupt_checkpoint_is_reported_and_deleting_it_restarts(command, tmp_path, has_manifest):
    result = run_command(*command)
    remove_result(run_dir := tmp_path / "run")
    (run_dir / "checkpoint.pt").write_bytes((run_dir / "checkpoint.pt").read_bytes()[:100_000])
    if not has_manifest:
        (run_dir / ".roadextract.json").unlink()
    message = run_failing_command(*command)
    assert "checkpoint.pt is damaged" in message
    assert "weights_only" not in message
    (run_dir / "checkpoint.pt").unlink()
    assert run_command(*command) == result


def test_training_continues_when_metrics_file_is_locked(command, tmp_path, monkeypatch, caplog):
    def replace(self, target, replace=Path.replace):
        if Path(target).name == "metrics.csv":
            raise PermissionError(13, "The file is being used by another process")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", replace)
    assert run_command(*command)["steps"] == 1
    assert caplog.text.count("metrics.csv is open in another program") == 1
    assert not list((tmp_path / "run").glob("metrics*"))


@pytest.mark.parametrize(
    "url", ["https://host.test/a/roads.gpkg?sig=S3CRET.x/y", "https://me:S3CRET@host.test/roads.gpkg"]
)
def test_source_name_omits_credentials_and_directories(url):
    (data,) = list_data_sets(DataSet("", ("scene.tif",), SceneOptions(), VectorSource(url)), Recipe())
    assert data.name == "roads"


def test_run_files_omit_credentials_and_private_paths(data, recipe, tmp_path):
    url = "https://host.test/licence?token=S3CRET"
    source = f"[[source]]\nfolder = '{data}'\ncredit = 'From {url}'"
    recipe.write_text(f"{TINY}terms = 'See {url}'\ndata_from = '{url}'\n{source}")
    command = *make_training_job(tmp_path, recipe), "--init", "random", "--steps", 1, "-o", tmp_path / "run"
    run_command(*command)
    files = read_files(tmp_path / "run")
    assert not [path.name for path, content in files.items() if b"S3CRET" in content]
    assert {path.name for path, content in files.items() if tmp_path.name.encode() in content} <= {
        "run.json",
        "recipe.toml",
    }
    assert [entry["name"] for entry in load_model(tmp_path / "run").card.data] == ["data"]
