"""Training, scoring and prediction with a model of street-level photos."""

import json
import shutil
import sys

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from roadextract import RoadExtractError, load_model, predict, predict_photo
from roadextract.geo.probability import NO_DATA
from roadextract.model.card import Card
from roadextract.photos.reading import read_photo
from roadextract.photos.task import PhotoTask
from roadextract.training.data.crops import Crops
from roadextract.training.data.tiles import Tile
from roadextract.training.recipe import load_recipe
from tests.scenes import METRE_GRID, save_raster
from tests.support import run_command, run_failing_command

pytestmark = pytest.mark.usefixtures("small_backbones")

NAMES, VALUES, VOID = ["sky", "road", "car"], np.array([23, 7, 26], np.uint8), 4
RECIPE = f"""extends = "camvid"
benchmark = false
steps = 30
batch = 2
crop_px = 64
learning_rate = 3e-3
loaders = 0
mixed_precision = false
[photos]
classes = {NAMES}
values = {VALUES.tolist()}
ignore = [{VOID}]
side_px = 64
"""


def make_photo(seed, height=96, width=128):
    """Return a synthetic photo and its class indices."""
    rng, classes = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    classes[int(height * rng.uniform(0.3, 0.5)) :] = 1
    left = int(width * rng.uniform(0.05, 0.25))
    classes[height // 2 : height * 7 // 8, left : left + width // 3] = 2
    colours = np.array([(110, 160, 235), (80, 80, 80), (210, 30, 30)])
    return (colours[classes] + rng.integers(-15, 15, (height, width, 3))).astype(np.uint8), classes


@pytest.fixture(scope="module")
def root(tmp_path_factory, small_backbones):
    """A directory with `data`, its `recipe.toml`, and a `run` trained on it."""
    root = tmp_path_factory.mktemp("photos")
    for seed in range(8):
        rgb, classes = make_photo(seed)
        values = VALUES[classes]
        values[:, -20:] = VOID
        for kind, pixels, suffix in (("images", rgb, "jpg"), ("masks", values, "png")):
            (directory := root / "data" / ("train" if seed < 6 else "valid") / kind).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(pixels).save(directory / f"{seed}.{suffix}")
    (root / "recipe.toml").write_text(RECIPE)
    run_command("train", root / "data", "--recipe", root / "recipe.toml", "-o", root / "run")
    return root


def test_trained_model_is_scored_per_class(root, tmp_path):
    scores = run_command("evaluate", root / "data", "--model", root / "run", "--errors", tmp_path)
    assert scores["class_names"] == NAMES
    assert scores["mean_f1"] > scores["miou"] > 0.75
    pairs = [
        (predict_photo(root / f"data/valid/images/{n}.jpg", model=root / "run").mask, make_photo(n)[1])
        for n in (6, 7)
    ]
    actual, expected = np.swapaxes(pairs, 0, 1)[..., :-20]
    ious = [
        ((actual == n) & (expected == n)).sum() / ((actual == n) | (expected == n)).sum() for n in range(3)
    ]
    assert scores["class_iou"] == pytest.approx(ious)
    errors = np.asarray(Image.open(tmp_path / "6.errors.png"))
    assert np.array_equal(errors[:, :-20, 1] > 0, actual[0] == expected[0])
    assert not errors[:, -20:].any()
    assert json.loads((root / "run/model/card.json").read_text())["resolution_m"] is None


def test_predict_writes_class_mask(root, tmp_path):
    rgb, classes = make_photo(9, 300, 401)
    Image.fromarray(rgb).save(tmp_path / "photo.jpg")
    command = "predict", tmp_path / "photo.jpg", "--model", root / "run", "-o", tmp_path / "classes.png"
    assert [row["name"] for row in run_command(*command)["classes"]] == NAMES
    assert np.mean(np.asarray(Image.open(tmp_path / "classes.png")) == classes) > 0.9
    assert "--overwrite" in run_failing_command(*command)
    assert "threshold" in run_failing_command(*command, "--overwrite", "--threshold", 0.3)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8, 5])
def test_mask_and_overlay_follow_exif_orientation(root, tmp_path, orientation):
    rgb, classes = make_photo(9, 300, 401)
    exif, upright = Image.Exif(), Image.fromarray(rgb)
    upright.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # The inverse rotation.
    exif[0x0112] = orientation
    ImageOps.exif_transpose(upright).save(tmp_path / "IMG_1.JPG", exif=exif)
    predict_photo(tmp_path / "IMG_1.JPG", tmp_path / "classes.png", model=root / "run")
    assert {path.name for path in tmp_path.iterdir()} == {"IMG_1.JPG", "classes.png", "classes.overlay.png"}
    mask, overlay = Image.open(tmp_path / "classes.png"), Image.open(tmp_path / "classes.overlay.png")
    assert np.mean(np.asarray(mask) == classes) > 0.9
    assert abs(np.asarray(overlay) - (rgb / 2 + np.asarray(mask.convert("RGB")) / 2)).mean() < 8


@pytest.mark.parametrize(
    "form", ["CMYK.jpg", "L.jpg", "RGBA.png", "P.png", "RGB.webp", "RGB.mpo", "I;16.png"]
)
def test_read_photo_supports_all_modes_and_formats(tmp_path, form):
    ramp, mode = np.tile(np.arange(0, 256, 4, np.uint8), (40, 1)), form.partition(".")[0]
    image = (
        Image.fromarray(ramp.astype(np.uint16) * 257)
        if mode == "I;16"
        else Image.fromarray(ramp).convert(mode)
    )
    image.save(
        tmp_path / form,
        **{"save_all": True, "append_images": [image.resize((8, 8))]} if "mpo" in form else {},
    )
    np.testing.assert_allclose(read_photo(tmp_path / form), np.dstack([ramp] * 3), atol=6)


def test_heic_is_read(tmp_path):
    pillow_heif.from_pillow(Image.fromarray(make_photo(0)[0])).save(tmp_path / "IMG_1.HEIC")
    assert abs(read_photo(tmp_path / "IMG_1.HEIC") - make_photo(0)[0].astype(int)).mean() < 12


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000)])
def test_mask_matches_size_of_one_pixel_photo_and_panorama(root, tmp_path, shape):
    Image.fromarray(make_photo(0, *shape)[0]).save(tmp_path / "photo.png")
    assert predict_photo(tmp_path / "photo.png", model=root / "run").mask.shape == shape


def test_invalid_photos_and_outputs_are_rejected_without_changing_files(root, tmp_path, monkeypatch):
    photo, output = tmp_path / "photo.png", tmp_path / "classes.png"
    Image.fromarray(make_photo(0)[0]).save(photo)
    (tmp_path / "cut.jpg").write_bytes((root / "data/valid/images/6.jpg").read_bytes()[:900])
    for name in ("text.jpg", "a.heic"):
        (tmp_path / name).write_text("no photo")
    save_raster(tmp_path / "scene.tif", make_photo(0)[0], METRE_GRID)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, target, options, fragment in (
        (tmp_path / "cut.jpg", output, {}, "truncated"),
        (tmp_path / "text.jpg", output, {}, "not a readable image"),
        (tmp_path / "a.heic", output, {}, "pillow-heif"),
        (tmp_path / "missing.jpg", output, {}, "No such file"),
        (photo, tmp_path / "roads.gpkg", {}, "must be a .png"),
        (photo, photo, {"overwrite": True}, "also an input"),
        (photo, output, {"tta": "d4"}, "none or flip"),
        (tmp_path / "scene.tif", tmp_path / "roads.gpkg", {}, "is a GeoTIFF"),
        (photo, output, {"model": "default"}, "aerial road model"),
    ):
        with pytest.raises(RoadExtractError, match=fragment):
            predict_photo(source, target, **{"model": root / "run"} | options)
    command = "predict", photo, "-o", output, "--model", root / "run"
    assert "one photo" in run_failing_command(*command, photo)
    assert "leave out: --gsd" in run_failing_command(*command, "--gsd", 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_wrong_model_type_is_rejected_with_alternative(root, tmp_path):
    save_raster(tmp_path / "scene.tif", make_photo(0)[0], METRE_GRID)
    with pytest.raises(RoadExtractError, match="predict_photo"):
        predict(tmp_path / "scene.tif", model=root / "run")
    photo = root / "data/valid/images/6.jpg"
    assert "trained on photos" in run_failing_command("predict", photo, "-o", tmp_path / "classes.png")


@pytest.mark.parametrize(
    ("mask", "fragment"),
    [
        (np.tile([9, 7, 2, 7], (96, 32)), "holds 2, 9,"),
        (np.full((128, 96), 7), "same size"),
        (make_photo(0)[0], "holds colours"),
    ],
)
def test_invalid_mask_is_rejected_with_file_name(root, tmp_path, mask, fragment):
    data = shutil.copytree(root / "data", tmp_path / "data")
    Image.fromarray(mask.astype(np.uint8)).save(data / "train/masks/2.png")
    message = run_failing_command("train", data, "--recipe", root / "recipe.toml", "-o", tmp_path / "run")
    assert "2.png" in message
    assert fragment in message
    assert not (tmp_path / "run").exists()


def test_fine_tuning_keeps_classes_and_rejects_different_ones(root, tmp_path):
    (tmp_path / "tiny.toml").write_text("batch = 2\ncrop_px = 64\nsteps = 2")
    command = "train", root / "data", "--init", root / "run", "-o", tmp_path / "run", "--recipe"
    assert "other classes" in run_failing_command(*command, "camvid")
    assert run_command(*command, tmp_path / "tiny.toml")["iou_before"] > 0.7
    assert load_model(tmp_path / "run").card.classes == NAMES


def test_crops_keep_orientation_and_class_values(tmp_path):
    rgb, classes = make_photo(0)
    tile = Tile.write_arrays(tmp_path / "tile", rgb, classes * 4 + 1, 0, "", categorical=True)
    recipe = load_recipe("camvid").replace_values(crop_px=128, augmentation={"featureless": 0.5})
    label = np.concatenate(
        [
            Crops([tile], [1], recipe, PhotoTask(Card("dscnet"))).get_batch_array(step)[..., 3]
            for step in range(4)
        ]
    )
    assert set(np.unique(label)) == {1, 5, 9, NO_DATA}
    assert all(np.nonzero(crop == 1)[0].mean() + 20 < np.nonzero(crop == 5)[0].mean() for crop in label)
