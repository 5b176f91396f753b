"""Training of the band, centreline, surface and class outputs, each from the sources that label it."""

import math
import tarfile
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
import torch

from roadextract import load_model
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA, is_road
from roadextract.labels.dataset import DataSet
from roadextract.model.card import Card
from roadextract.model.export import Exporter
from roadextract.nets.registry import build_network
from roadextract.scene.contrast import NEUTRAL
from roadextract.scene.options import SceneOptions
from roadextract.training import teacher, trainer
from roadextract.training.data.auxiliary_labels import add_verges
from roadextract.training.data.crops import Crops
from roadextract.training.data.tiles import Tile
from roadextract.training.distributed import Distributed
from roadextract.training.job import Job
from roadextract.training.loop import Learner
from roadextract.training.losses import compute_batch_loss
from roadextract.training.recipe import Loss, Recipe
from roadextract.training.road_task import RoadTargets
from tests.runs import make_training_job, write_tiny_recipe
from tests.scenes import CORNER, CRS, make_noise, save_raster
from tests.support import run_command

pytestmark = pytest.mark.usefixtures("small_backbones")

BAND, CENTRELINE, SURFACE, MAIN, MINOR = range(5)
FAST = Recipe(architecture="dswfnet-fast", resolution_m=1, tone="stretch")


def make_line(row):
    x, y = CORNER
    return shapely.LineString([(x - 9, y - row), (x + 137, y - row)])


def build_tile(tmp_path, labels, **source):
    """Tile one 128 m image, whose `labels` are a mask or a vector layer."""
    save_raster(tmp_path / "d/s/images/a.tif", make_noise(128, 128))
    if isinstance(labels, np.ndarray):
        save_raster(tmp_path / "d/s/labels/a.tif", labels)
    else:
        (tmp_path / "d/s/labels").mkdir()
        labels.to_file(tmp_path / "d/s/labels/a.gpkg")
    job = Job(
        DataSet("", (tmp_path / "d",), SceneOptions()),
        FAST.replace_values(source=[{"folder": "s", **source}]),
        None,
    )
    (tile,), _ = job.builder.cut_tiles(tmp_path / "tiles", None, math.inf)
    return tile


def test_lines_label_band_centreline_and_known_classes(tmp_path):
    highways, rows = ["primary", "residential", "track", "road"], [20.5, 50.5, 80.5, 110.5]
    lines = geopandas.GeoDataFrame({"highway": highways}, geometry=[*map(make_line, rows)], crs=CRS)
    column = build_tile(tmp_path, lines, surface=True).read_labels()[:, 64]
    assert (column[:, :2] == MAX_PROBABILITY_U8).sum(0).tolist() == [4 * 7, 4 * 3]
    unknown = [NO_DATA, NO_DATA]
    assert column[[20, 50, 80, 110, 35], MAIN:].tolist() == [
        [MAX_PROBABILITY_U8, 0],
        [0, 0],
        [0, MAX_PROBABILITY_U8],
        unknown,
        unknown,
    ]
    assert (column[:, SURFACE] == NO_DATA).all()


@pytest.mark.parametrize("surface", [True, False])
def test_mask_labels_width_only_with_surface_option(tmp_path, surface):
    mask = np.zeros((128, 128), np.uint8)
    mask[50:71] = 255
    tile = build_tile(tmp_path, mask, redraw=True, surface=surface, streets_only=True)
    column = tile.read_labels()[:, 64]
    assert np.flatnonzero(is_road(column[:, CENTRELINE])).tolist() == [59, 60, 61]
    assert is_road(column[:, SURFACE]).sum() == 21 * surface
    assert (column[:, SURFACE] == 0).sum() == 2 * 12 * surface  # Only the verges are negative samples.
    assert (column[60, MAIN:].tolist(), tile.streets_only) == ([NO_DATA, 0], True)


def test_hard_negatives_are_sampled_on_railways_and_shorelines(tmp_path):
    (tmp_path / "d/s").mkdir(parents=True)
    features = {"rail": make_line(122), "water": make_line(98).buffer(13), "path": make_line(40)}
    geopandas.GeoDataFrame({"kind": [*features]}, geometry=[*features.values()], crs=CRS).to_file(
        tmp_path / "d/s/not.gpkg"
    )
    road = geopandas.GeoDataFrame(geometry=[make_line(10)], crs=CRS)
    tile = build_tile(tmp_path, road, not_roads="not.gpkg", not_roads_where="kind <> 'path'")
    assert len(tile.negatives) >= 10
    assert abs(tile.negatives[:, :1] - [85, 111, 122]).min(1).max() <= 2

    def get_road_fraction(hard_negatives):
        augmentation = {"hard_negatives": hard_negatives, "on_road": 1, "warp": 0, "featureless": 0}
        crops = Crops([tile], [1], Recipe(crop_px=64, augmentation=augmentation), RoadTargets())
        return is_road(crops.get_batch_array(0)[..., 3]).any((1, 2)).mean()

    assert get_road_fraction(1) == 0 < 0.7 < get_road_fraction(0)


def make_road_tile(tmp_path):
    """Make a tile with one bright main road."""
    labels = np.zeros((200, 200, 5), np.uint8)
    labels[..., MAIN:] = NO_DATA
    labels[90:111] = MAX_PROBABILITY_U8, 0, MAX_PROBABILITY_U8, MAX_PROBABILITY_U8, 0
    labels[98:103, :, CENTRELINE] = MAX_PROBABILITY_U8
    return Tile.write_arrays(tmp_path / "tile", np.dstack([labels[..., 0] // 2 + 20] * 3), labels, 0, "")


def test_crops_warp_all_labels_equally_and_occlusion_clears_road(tmp_path):
    def sample_labels(**augmentation):
        recipe = Recipe(
            batch=16, crop_px=128, augmentation={"featureless": 0.1, "on_road": 1, **augmentation}
        )
        return np.moveaxis(
            Crops([make_road_tile(tmp_path)], [1], recipe, RoadTargets()).get_batch_array(0)[..., 3:], -1, 0
        )

    plain, occluded = sample_labels(warp=0.8), sample_labels(warp=0.8, occlusion=1)
    for band, centreline, surface, main, _, streets_only in (plain, occluded):
        assert is_road(band)[is_road(centreline)].all()
        assert np.mean(is_road(band) == is_road(main)) > 0.995
        assert np.mean(is_road(band) == is_road(surface)) > 0.995
        assert not streets_only.any()
    # Each patch is about 18 px wide or more, and lies on the road.
    plain, occluded = (sample_labels(warp=0, featureless=0, occlusion=probability) for probability in (0, 1))
    assert (is_road(plain[BAND]) & (occluded[BAND] == 0) & (occluded[SURFACE] == NO_DATA)).sum(
        (1, 2)
    ).min() > 30


def test_collar_is_nodata_without_road_labels(tmp_path):
    recipe = Recipe(batch=16, crop_px=128, augmentation={"collar": 1, "featureless": 0, "warp": 0})
    crops = Crops([make_road_tile(tmp_path)], [1], recipe, RoadTargets()).get_batch_array(0)
    nodata = crops[..., 3 + SURFACE] == NO_DATA
    assert 0.3 < nodata.mean() < 0.8
    assert (crops[nodata][:, :3] == NEUTRAL).all()
    assert not is_road(crops[nodata][:, 3:8]).any()


def test_loss_ignores_nodata_and_discounts_unlabelled_minor_ways():
    def compute_loss(streets_only, minor_logit, copies=1):
        labels = torch.tensor([0, 0, NO_DATA, NO_DATA, NO_DATA, streets_only]).byte().view(1, 6, 1, 1)
        attributes = torch.full((copies, 3, 2, 2), minor_logit, requires_grad=True)
        road = torch.zeros(copies, 1, 8, 8)
        settings = Loss(focal_weight=0, bce_weight=1, dice_weight=0)
        value = compute_batch_loss((road, road, attributes), labels.expand(1, 6, 8, 8), settings)
        value.backward()
        assert not attributes.grad.any()
        return value.item()

    assert compute_loss(0, 20.0) == pytest.approx(-math.log(0.5))
    assert compute_loss(1, -20.0) == pytest.approx(-math.log(0.5))
    assert (
        compute_loss(1, 20.0)
        == compute_loss(1, 20.0, copies=2)
        == pytest.approx(-math.log(1 - 0.5 * (1 - 0.7)))
    )


class StubPredictor:
    """A stub `TilePredictor` with five constant outputs."""

    has_auxiliary, gsd_m = True, 1

    def __init__(self, *_):
        pass

    def __call__(self, rgb):
        return np.full((*rgb.shape[:2], 5), [0.8, 0.6, 0.5, 0.25, 1], np.float32)


def test_distillation_labels_every_output_up_to_teacher_km2(tmp_path, monkeypatch, stub_model):
    monkeypatch.setattr(teacher, "TilePredictor", StubPredictor)

    def distil(count, alpha=0.5, **source):
        (tmp_path / "again").mkdir(exist_ok=True)
        tiles = [make_road_tile(directory) for directory in (tmp_path, tmp_path / "again")[:count]]
        sets = [DataSet("", (), SceneOptions(), **source)]
        return [
            tile.read_labels()[[100, 0], 0].tolist()
            for tile in teacher.distil_labels(tiles, load_model(stub_model), sets, alpha, "cpu")
        ]

    ((road, field), (_, unchanged)) = distil(2, teacher_km2=0.01)
    assert road == [229, 203, MAX_PROBABILITY_U8, MAX_PROBABILITY_U8, 0]
    assert field == [102, 76, 0, 64, MAX_PROBABILITY_U8]
    assert unchanged == [0, 0, 0, NO_DATA, NO_DATA]
    assert distil(1, alpha=0) == [[[MAX_PROBABILITY_U8] * 4 + [0], unchanged]]
    # Beyond the limit, an unlabelled tile is dropped, or it would be learnt as background.
    assert distil(2, teacher_km2=0.01, labelled=False) == [[[203, 152, 127, 64, MAX_PROBABILITY_U8]] * 2]


def test_high_confidence_false_positives_become_hard_negatives(tmp_path, stub_model):
    rgb, label = np.zeros((128, 128, 3), np.uint8), np.zeros((128, 128), np.uint8)
    rgb[10:24], rgb[100:107], label[10:17] = 255, 255, MAX_PROBABILITY_U8
    (tile,) = teacher.mine_negatives(
        [Tile.write_arrays(tmp_path / "t", rgb, label, 0, "")], load_model(stub_model), "cpu"
    )
    assert len(tile.negatives) >= 8
    assert abs(tile.negatives[:, 0] - 103).max() <= 3


def test_dino_network_scales_learning_rate_per_parameter_group():
    torch.manual_seed(0)
    network = build_network("dswfnet-dino")
    before = {name: value.clone() for name, value in network.named_parameters()}
    recipe = Recipe(backbone_rate=0.1, transformer_rate=0.5, weight_decay=0, mixed_precision=False)
    crops = torch.randint(0, 255, (2, 64, 64, 9), dtype=torch.uint8)
    crops[..., 8] = 0
    Learner(network, recipe, Distributed(torch.device("cpu"))).train_step(crops, 0, 0.01)
    # Adam's first step equals the learning rate.
    deltas = {
        name: (value - before[name]).abs().max().item() / 0.01 for name, value in network.named_parameters()
    }
    names = (
        "dino_decoder.head.bias",
        "decoder.head.bias",
        *(f"dino.blocks.{n}.ls2.gamma" for n in (11, 10, 3)),
    )
    assert [deltas[name] for name in names] == pytest.approx([1, 0.1, 0.5, 0.45, 0], rel=0.1)


def save_model(directory, architecture):
    if architecture == "format 1":
        with tarfile.open(Path(__file__).parents[1] / "release/0.1.0.tar.xz") as archive:
            archive.extractall(directory, [m for m in archive if m.name.startswith("model")], filter="data")
    else:
        torch.manual_seed(0)
        network = build_network(architecture)
        Exporter(network).write_model(network.state_dict(), Card(architecture), directory / "model")
    return directory / "model"


@pytest.mark.parametrize(
    ("architecture", "batch"), [("format 1", 8), ("dswfnet-fast", 8), ("dswfnet-dino", 3)]
)
def test_each_architecture_is_fine_tuned_with_its_default_recipe(
    data, tmp_path, monkeypatch, architecture, batch
):
    batches, step = [], Learner.train_step

    def train_on_subcrop(self, crops, *rest):
        batches.append(crops.numpy())
        return step(self, crops[:2, 96:160, 96:160], *rest)

    monkeypatch.setattr(Learner, "train_step", train_on_subcrop)
    parent = save_model(tmp_path, architecture)
    run_command(
        "train", data, "--gsd", 0.5, "--init", parent, "--steps", 1, "--workers", 1, "-o", tmp_path / "run"
    )
    assert load_model(tmp_path / "run").card.architecture == load_model(parent).card.architecture
    assert len(batches[0]) == batch
    if architecture == "format 1":
        assert batches[0].shape[-1] == 4
    else:  # The masks have no width labels, so the initial model's predictions are the targets.
        surface = batches[0][..., 3 + SURFACE]
        assert np.mean(surface[is_road(batches[0][..., 3 + BAND])] < MAX_PROBABILITY_U8) > 0.3


def test_surface_recipe_uses_same_labels_for_band_and_width(data, tmp_path, monkeypatch):
    tiles, loop = [], trainer.Loop
    monkeypatch.setattr(
        trainer, "Loop", lambda *a: tiles.extend(t.read_labels() for t in a[1].tiles) or loop(*a)
    )
    init = "--init", save_model(tmp_path, "dswfnet-fast")
    run_command(
        *make_training_job(data, write_tiny_recipe(tmp_path, "surface")),
        *init,
        "--steps",
        1,
        "-o",
        tmp_path / "run",
    )
    assert tiles
    for band, surface in (np.moveaxis(labels[..., [BAND, SURFACE]], 2, 0) for labels in tiles):
        near = add_verges(is_road(band), 1)
        assert np.array_equal(band[near], surface[near])
    assert sum(is_road(t[..., BAND]).sum() for t in tiles) > 4 * sum(
        is_road(t[..., CENTRELINE]).sum() for t in tiles
    )
