"""Tiny training runs, and their output files."""

import math

import torch

from roadextract.labels.dataset import DataSet
from roadextract.model.card import Card
from roadextract.scene.options import SceneOptions
from roadextract.training.data.tile_builder import TileBuilder, list_data_sets
from roadextract.training.recipe import Recipe, load_recipe
from roadextract.training.road_task import RoadTask

TINY = 'init = "default"\nbatch = 2\ncrop_px = 64\nwarmup_steps = 2\nvalidate_every = 5\n'


def write_tiny_recipe(directory, name, more=""):
    """The recipe, with small batches of small crops."""
    photos = "[photos]\nside_px = 64\n" if load_recipe(name).photos else ""
    path = directory / "tiny.toml"
    path.write_text(f'extends = "{name}"\nbatch = 2\ncrop_px = 64\nloaders = 0\n{more}\n{photos}')
    return path


def make_training_job(data, recipe):
    return "train", data, "--gsd", 0.5, "--recipe", recipe


def cut_tiles(tmp_path, paths, labels=None, parent=None, **options):
    task = RoadTask(Card("dswfnet-lite"), Recipe(), parent)
    builder = TileBuilder(
        list_data_sets(DataSet("", tuple(paths), SceneOptions(**options), labels), Recipe()), task
    )
    return builder.cut_tiles(tmp_path / "tiles", None, math.inf)[0], builder


def load_weights(directory):
    return torch.load(directory / "checkpoint.pt", weights_only=True)["learner"]["network"]


def are_weights_equal(a, b):
    return all(torch.equal(a[name], b[name]) for name in a)
