"""`roadextract train`."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roadextract.cli import options
from roadextract.cli.program import Command, GroupedOption, Report

if TYPE_CHECKING:
    from roadextract.training.trainer import Run

_SCORE_NAMES = {"centreline_f1": "centreline F1", "apls": "APLS", "miou": "mIoU"}
option = partial(click.option, cls=GroupedOption, group="Training")


@click.command(cls=Command)
@click.argument("data", nargs=-1)
@options.declare_output("Run directory.", required=False)
@options.overwrite
@option("--recipe", metavar="NAME|FILE", help="[default: finetune, or scratch with --arch or --without]")
@option("--minutes", type=float, help="Time budget of the whole command.")
@option("--steps", type=int, help="Number of steps, instead of a time budget.")
@option("--seed", type=int, help="Random seed of the split, the crops and new weights.")
@options.model_option("--init", metavar="MODEL", help="Initial weights: a model, 'imagenet' or 'random'.")
@options.model_option("--arch", help="Architecture to train from scratch.")
@options.model_option(
    "--without",
    multiple=True,
    metavar="PART",
    help="Ablate mscca, efdca, frequency, spatial or bcam of DSWFNet; sbm, irm or ham of DSC-Net.",
)
@options.make_vector_option("labels", "Roads of the scenes, as lines or polygons.")
@options.reading
@options.scene
@options.make_vector_option("aoi", "Polygons in which every road is labelled.", options.area_option)
@options.exclude
@options.mask_values
@options.mask_nodata
@options.hardware
def train(output: Path | None = None, without: tuple[str, ...] = (), **settings: Any) -> Report | None:
    """Fit a model to labelled imagery.

    DATA is directories of images with their labels, or scenes with --labels. Repeat the command to resume
    an interrupted run. With no DATA, lists the recipes.

    \b
    Examples:
      roadextract train scene.tif --labels roads.gpkg --aoi finished.gpkg --minutes 3 -o run
      roadextract train dataset --gsd 0.5 --arch dswfnet --minutes 60 -o run
    """
    if "data" not in settings:
        return _list_recipes()
    if output is None:
        raise click.UsageError("Give the run directory with -o.")
    from roadextract.api.train import train

    parts = [part for value in without for part in value.lower().split(",")]
    run = train(output=output, without=parts, **settings)
    if os.environ.get("RANK", "0") != "0":  # Under torchrun, one process reports for all.
        return None
    text = f"Steps: {run.steps:,}\n{_format_outcome(run)}\nModel: {run.folder} (pass it as --model)"
    return Report(asdict(run), f"{run.test.table}\n\n{text}" if run.test else text)


def _format_outcome(run: "Run") -> str:
    if run.kept_step == 0:
        return "No step did better on the validation tiles, so the starting model is kept unchanged."
    if run.unseen is None:
        name = "mIoU" if run.threshold is None else "Road IoU"
        return f"{name} on the validation set: {run.iou_after:.3f} (`evaluate` gives an unbiased score)"
    if not run.unseen:
        return "There were too few labels for a test set, so the gain is not known."
    after = run.unseen["after"]
    scores = (
        f"{name} {', '.join(f'{metrics[key]:.2f} {phase}' for phase, metrics in run.unseen.items())}"
        for key, name in _SCORE_NAMES.items()
        if key in after
    )
    extent = f"{after['road_km']:.1f} km of road" if "road_km" in after else "photos"
    return f"Test set ({extent}): {'; '.join(scores)}"


def _list_recipes() -> Report:
    from roadextract.training.recipe import list_bundled_recipes, load_recipe

    recipes = {name: load_recipe(name) for name in list_bundled_recipes()}
    data = {name: {"from": r.data_from, "layout": r.layout} for name, r in recipes.items() if r.data_from}
    lines = []
    for name in sorted(recipes, key=lambda name: (not name.startswith("finetune"), name in data, name)):
        if name in data:
            lines.append("")
        lines.append(f"{name:19}{recipes[name].description}")
        lines += [f"{'':19}{key.title()}: {text}" for key, text in data.get(name, {}).items()]
    descriptions = {name: recipe.description for name, recipe in recipes.items()}
    return Report({"recipes": descriptions, "data": data}, "\n".join(lines))
