"""Runs whose initial bundled model has since been replaced by an upgrade."""

import hashlib
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from roadextract import load_model
from roadextract.model import store
from roadextract.model.card import Card
from roadextract.model.export import Exporter
from roadextract.nets.registry import build_network
from tests.support import run_command, run_failing_command

COMMAND = "train", "data", "-o", "run", "--recipe", "short.toml", "--gsd", 1


@pytest.fixture(autouse=True)
def stopped_run(tmp_path, monkeypatch):
    """Unpack the interrupted run of release 0.1.0, with the key that it would have for init "default"."""
    with tarfile.open(Path(__file__).parents[1] / "release/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    Path("short.toml").write_text(Path("short.toml").read_text().replace('"model"', '"default"'))
    metadata = json.loads(Path("run/run.json").read_text())
    hashed = json.loads(Path("facts.json").read_text())["keys"][metadata["key"]]
    hashed = hashed.replace("init='model'", "init='default'").replace(
        load_model("model").digest, "3d12dc6d5785ba40"
    )
    for file in Path("data").rglob("*"):
        status = file.stat()
        version = str(file.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        hashed = hashed.replace(f"'<<{file.as_posix()}>>'", repr(version))
    metadata["key"], metadata["recipe"]["init"] = hashlib.sha256(hashed.encode()).hexdigest()[:20], "default"
    Path("run/run.json").write_text(json.dumps(metadata))
    monkeypatch.setattr(store, "BUNDLED_DIRECTORY", tmp_path / "shipped")
    network = build_network("dswfnet-fast")
    Exporter(network).write_model(network.state_dict(), Card("dswfnet-fast"), Path("shipped/default"))
    Path("run/results.md").write_text("bytes")


def test_legacy_run_resumes_and_is_not_retrained(caplog):
    result = run_command(*COMMAND)
    assert "Resuming at step 2" in caplog.text
    assert (result["steps"], result["unseen"]) == (6, None)
    assert load_model("run").card.architecture == "dswfnet-lite"
    assert run_command(*COMMAND) == result
    assert "finished already" in caplog.text


def test_legacy_run_rejects_changed_job_and_can_be_overwritten(caplog):
    assert "seed was 0" in run_failing_command(*COMMAND, "--seed", 1)
    next(Path("data").rglob("*.*")).touch()
    assert "--overwrite" in run_failing_command(*COMMAND)
    assert run_command(*COMMAND, "--steps", 1, "--overwrite")["steps"] == 1
    assert Path("run/results.md").read_text() == "bytes"

    # The new run also survives a model upgrade, but only with unchanged settings.
    shutil.copytree("model", "shipped/default", dirs_exist_ok=True)
    caplog.clear()
    assert run_command(*COMMAND, "--steps", 1)["steps"] == 1
    assert "finished already" in caplog.text
    Path("short.toml").write_text(Path("short.toml").read_text() + "\nredraw = false")
    assert "redraw was true" in run_failing_command(*COMMAND, "--steps", 1)
