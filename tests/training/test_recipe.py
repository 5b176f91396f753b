"""Recipe parsing, and a run of every bundled recipe on a tiny copy of its data set."""

import shutil

import geopandas
import pytest
from click.testing import CliRunner

from roadextract import load_model
from roadextract.cli import main
from roadextract.training.recipe import list_bundled_recipes, load_recipe
from tests.datasets import LAYOUTS, write_layout
from tests.runs import write_tiny_recipe
from tests.scenes import CRS, save_raster, town
from tests.support import run_command, run_failing_command

pytestmark = pytest.mark.usefixtures("small_backbones")


@pytest.mark.parametrize(
    "name", [name for name in list_bundled_recipes() if name not in ("massachusetts", "finetune-accurate")]
)
def test_bundled_recipe_runs_on_its_layout(tmp_path, name):
    recipe, data = load_recipe(name), tmp_path / "data"
    for source in recipe.source:
        if source.labelled:
            write_layout(data / source.folder, "massachusetts" if not source.gsd_m else name)
        else:
            save_raster(data / source.folder / "chip.tif", *town(200)[:2])
    if any(source.folder == "spacenet" for source in recipe.source):
        shutil.rmtree(data / "spacenet")
        for seed in range(2):
            image, transform, streets = town(200, seed)
            save_raster(data / f"spacenet/AOI_2/RGB-PanSharpen/RGB-PanSharpen_{seed}.tif", image, transform)
            (lines := data / "spacenet/AOI_2/geojson/spacenetroads").mkdir(parents=True, exist_ok=True)
            geopandas.GeoSeries(streets, crs=CRS).to_file(lines / f"spacenetroads_{seed}.geojson")
    for source in recipe.source:
        if source.not_roads:
            lake = geopandas.GeoDataFrame(
                {"kind": ["water"]}, geometry=[town(200, 0)[2][0].buffer(30)], crs=CRS
            )
            lake.to_file(data / source.folder / source.not_roads)
    if not recipe.source:
        write_layout(data, name)
    gsd = () if recipe.photos or recipe.gsd_m or recipe.source else ("--gsd", 1)
    models = 'teacher = "default"\n' * bool(recipe.teacher) + 'warm_start = ["default"]\n' * bool(
        recipe.warm_start
    )
    file = write_tiny_recipe(tmp_path, name, models)
    result = run_command("train", data, *gsd, "--recipe", file, "--steps", 2, "-o", tmp_path / "run")
    card = load_model(tmp_path / "run").card
    assert (result["steps"], len(card.classes)) == (2, len(recipe.photos.classes) if recipe.photos else 1)
    if recipe.benchmark:
        table = (tmp_path / "run/results.md").read_text()
        assert f"| {result['test']['figures']['iou']:.2f} |" in table
        assert all(f"| {row.name}, published |" in table for row in recipe.benchmark.published)
        assert ("schedule was shortened" in table) == bool(recipe.benchmark.epochs)
        assert len(list((tmp_path / "run/errors").iterdir())) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rte = 1", "did you mean 'learning_rate'"),
        ("[loss]\ndice_wieght = 1", "did you mean 'dice_weight'"),
        ("crop_px = 100", "crop_px: Input should be a multiple of 32"),
        ("batch = ", "not valid TOML"),
    ],
)
def test_invalid_recipe_is_rejected(recipe, tmp_path, text, message):
    recipe.write_text(text)
    assert message in run_failing_command("train", tmp_path, "--recipe", recipe, "-o", tmp_path / "run")


def test_scalar_for_list_key_is_rejected(tmp_path):
    recipe = write_tiny_recipe(tmp_path, "scratch", 'without = "mscca"')
    assert "without: give a list" in run_failing_command(
        "train", tmp_path, "--recipe", recipe, "-o", tmp_path / "run"
    )


def test_recipe_cannot_extend_itself(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "a.toml"')
    assert "extends itself" in run_failing_command(
        "train", tmp_path, "--recipe", tmp_path / "a.toml", "-o", tmp_path / "r"
    )


def test_train_without_arguments_lists_recipes_and_data_sets():
    assert set(run_command("train")["recipes"]) >= {"default", "finetune", "scratch", "surface", *LAYOUTS}
    text = CliRunner().invoke(main, ["train"]).stdout
    assert text.split()[0] == "finetune"
    assert "cityscapes-dataset.com" in text
    assert "gtFine/<split>/<city>" in text
