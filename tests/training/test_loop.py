"""Resuming, time budgets and model selection."""

import subprocess
import sys
import tomllib

import pytest

from roadextract.training import loop
from tests.datasets import write_layout
from tests.runs import are_weights_equal, load_weights, make_training_job, write_tiny_recipe
from tests.support import build_command_line, run_command, wait_until

pytestmark = pytest.mark.usefixtures("small_backbones")


def test_killed_run_resumes_to_same_weights_as_uninterrupted_run(data, recipe, tmp_path):
    command = *make_training_job(data, recipe), "--steps", 25, "--device", "cpu", "-o"
    run_command(*command, tmp_path / "full")
    with subprocess.Popen(
        build_command_line(*command, tmp_path / "killed"), stderr=subprocess.DEVNULL
    ) as process:
        wait_until((tmp_path / "killed/checkpoint.pt").exists, process)
        process.kill()
    assert not are_weights_equal(load_weights(tmp_path / "full"), load_weights(tmp_path / "killed"))
    run_command(*command, tmp_path / "killed")
    assert are_weights_equal(load_weights(tmp_path / "full"), load_weights(tmp_path / "killed"))


def test_time_budget_resolves_to_equivalent_step_count(data, recipe, tmp_path, monkeypatch):
    # A mock clock that advances one second per step.
    clock, step, now = [0.0], loop.Learner.train_step, loop.time.monotonic()
    monkeypatch.setattr(loop.Learner, "train_step", lambda *args: clock.append(clock[-1] + 1) or step(*args))
    with monkeypatch.context() as patch:
        patch.setattr(loop.time, "monotonic", lambda: now + clock[-1])
        run_command(
            *make_training_job(data, recipe), "--minutes", 0.4, "--device", "cpu", "-o", tmp_path / "a"
        )
    resolved = tomllib.loads((tmp_path / "a/recipe.toml").read_text())
    assert "minutes" not in resolved
    assert 12 <= resolved["steps"] == clock[-1] <= 18
    run_command(*make_training_job(data, tmp_path / "a/recipe.toml"), "--device", "cpu", "-o", tmp_path / "b")
    assert are_weights_equal(load_weights(tmp_path / "a"), load_weights(tmp_path / "b"))


def test_cosine_schedule_fits_time_budget(tmp_path, monkeypatch):
    rates, step, now = [], loop.Learner.train_step, loop.time.monotonic()
    monkeypatch.setattr(loop.Learner, "train_step", lambda *args: rates.append(args[3]) or step(*args))
    monkeypatch.setattr(loop.time, "monotonic", lambda: now + len(rates))  # One second per step.
    recipe = write_tiny_recipe(tmp_path, "massachusetts", "benchmark = false\nvalidate_every = 100")
    data = write_layout(tmp_path / "data", "massachusetts")
    run_command(
        "train", data, "--recipe", recipe, "--arch", "dlinknet", "--minutes", 0.5, "-o", tmp_path / "run"
    )
    assert 20 <= len(rates) == tomllib.loads((tmp_path / "run/recipe.toml").read_text())["steps"] <= 24
    assert max(rates) > 0.9e-4
    assert rates[-1] < 0.05e-4


def test_best_row_is_selected_by_loss_when_present():
    rows = [{"iou": 0.5, "held_loss": 0.9}, {"iou": 0.4, "held_loss": 0.7}]
    assert loop.History(rows=rows).best is rows[1]


def test_loop_imports_no_geospatial_library():
    check = "import sys, roadextract.training.loop; assert not {'rasterio', 'pyproj'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
