"""Pairing images with label files, and one encoding for all masks of a data set."""

import numpy as np
import pytest
from PIL import Image

from roadextract import RoadExtractError
from roadextract.labels.layouts import find_samples, list_dataset_splits
from tests.datasets import save_image, save_pixels
from tests.scored_files import draw_road, save_mask
from tests.support import run_command, run_failing_command

SPACENET = "AOI_2_Vegas_Roads_Train/{0}/{0}_AOI_2_Vegas_img7.tif"


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def list_pairs(root, split="train", base=None):
    paths = [(sample.image, sample.labels) for sample in find_samples(root, split)]
    return [tuple(path.relative_to(base or root).as_posix() for path in pair) for pair in paths]


@pytest.mark.parametrize(
    "names",
    [
        ("train/sat/a.tiff", "train/map/a.tif", "valid/sat/a.tiff", "valid/map/a.tif", "map.geojson"),
        ("tiff/train/a.tiff", "tiff/train_labels/a.tif"),
        ("train/images/a_sat.jpg", "train/gt/a_mask.png"),
        ("train/a_sat.jpg", "train/a_mask.png", "valid/b_sat.jpg"),
        ("train/a.png", "trainannot/a.png"),
        ("Images/A.JPG", "Masks/a.png", "Masks/._a.png", "preview.png", "__MACOSX/Images/._A.JPG"),
        ("images/train/a.png", "masks/train/a.png", "images/val/a.png", "masks/val/a.png"),
        ("images/training/a.jpg", "annotations/training/a.png"),
        ("img_dir/train/a.png", "ann_dir/train/a.png"),
        ("train_images/a.png", "train_masks/a.png"),
        ("Train/Rural/images_png/1.png", "Train/Rural/masks_png/1.png"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png", "SegmentationObject/a.png"),
        ("tile_img_0_1.png", "tile_mask_0_1.png"),
        ("img1.png", "mask1.png"),
        ("images/a.png", "images/a_mask.png"),
        ("images/map_1.png", "masks/map_1.png"),
        ("images/a.tif", "labels/a.geojson", "images/a.mask.tif", "images/a.gpkg"),
        ("images/a.tif", "masks/a.png", "labels/a.geojson"),
        (
            "leftImg8bit/train/ulm/ulm_1_leftImg8bit.png",
            *(
                f"gtFine/train/ulm/ulm_1_gtFine_{end}"
                for end in ("labelIds.png", "color.png", "polygons.json")
            ),
        ),
        (
            SPACENET.format("RGB-PanSharpen"),
            "AOI_2_Vegas_Roads_Train/geojson/spacenetroads/spacenetroads_AOI_2_Vegas_img7.geojson",
            *map(SPACENET.format, ("MUL", "PAN", "MUL-PanSharpen")),
        ),
        (
            "AOI_2/PS-RGB/SN3_roads_train_AOI_2_PS-RGB_img1.tif",
            "AOI_2/geojson_roads/SN3_roads_train_AOI_2_geojson_roads_img1.geojson",
            "AOI_2/PS-MS/SN3_roads_train_AOI_2_PS-MS_img1.tif",
        ),
    ],
    ids=lambda names: names[1],
)
def test_first_file_is_paired_with_second_and_others_are_ignored(tmp_path, names):
    create_files(tmp_path, *names, f"{names[0]}.aux.xml")
    assert list_pairs(tmp_path) == [names[:2]]


@pytest.mark.parametrize(
    "names", [("val/a.png", "val_labels/a.png"), ("images/val/a.png", "masks/val/a.png")]
)
def test_root_may_be_the_image_directory(tmp_path, names):
    create_files(tmp_path, *names, *(name.replace("val", "test") for name in names))
    assert list_pairs((tmp_path / names[0]).parent, "valid", tmp_path) == [names]


def test_voc_image_sets_define_the_splits(tmp_path):
    create_files(tmp_path, *(f"JPEGImages/{name}.jpg" for name in "abc"), "ImageSets/Segmentation/Train.txt")
    create_files(tmp_path, *(f"SegmentationClass/{name}.png" for name in "ab"))
    (tmp_path / "ImageSets/Segmentation/Train.txt").write_text("a\r\n")
    (tmp_path / "ImageSets/Segmentation/val.txt").write_text("b\n")
    assert list_dataset_splits(tmp_path) == ["train", "valid"]
    assert list_pairs(tmp_path, "valid") == [("JPEGImages/b.jpg", "SegmentationClass/b.png")]


@pytest.mark.parametrize("extra", ["images/x/b.png", "images/y/b.png", "masks/x/b.png", "images/x/a.jpg"])
def test_unpaired_or_ambiguous_file_is_named_in_the_error(tmp_path, extra):
    create_files(tmp_path, "images/x/a.png", "masks/x/a.png", extra)
    with pytest.raises(RoadExtractError) as error:
        find_samples(tmp_path, "train")
    assert str(tmp_path / extra) in str(error.value)


def test_evaluate_scores_only_the_validation_subdirectory(tmp_path, stub_model):
    for split, labels in (("train", draw_road(0)), ("val", draw_road())):
        save_image(tmp_path / f"img_dir/{split}/a.png", draw_road(gap=slice(75, None)))
        save_pixels(tmp_path / f"ann_dir/{split}/a.png", labels)
    scores = run_command("evaluate", tmp_path, "--model", stub_model, "--gsd", 1)
    assert (scores["precision"], scores["recall"]) == (1, 0.5)


@pytest.mark.parametrize("command", ["evaluate", "train"])
def test_tiles_with_different_class_values_require_road_value(tmp_path, stub_model, command):
    for index, value in enumerate((0, 1, 3)):
        save_image(tmp_path / f"data/images/{index}.png", draw_road(value == 1))
        save_pixels(tmp_path / f"data/masks/{index}.png", draw_road(value))
    arguments = command, tmp_path / "data", "--gsd", 1
    options = ("--model", stub_model) if command == "evaluate" else ("--steps", 1, "-o", tmp_path / "run")
    assert "--road-value" in run_failing_command(*arguments, *options)
    if command == "evaluate":
        assert run_command(*arguments, *options, "--road-value", 1)["iou"] == 1


def test_tiles_with_different_colours_are_rejected(tmp_path, stub_model):
    for index, colour in enumerate(np.eye(3, dtype=np.uint8)[:2] * 128):
        save_image(tmp_path / f"images/{index}.png", draw_road(index))
        save_pixels(tmp_path / f"masks/{index}.png", draw_road(1)[..., None] * colour)
    command = "evaluate", tmp_path, "--model", stub_model, "--gsd", 1
    assert "--band" in run_failing_command(*command)
    assert run_command(*command, "--band", 2)["iou"] == 1


def test_roadless_tile_with_declared_nodata_takes_the_encoding_of_the_data_set(tmp_path, stub_model):
    (tmp_path / "masks").mkdir()
    for index in range(2):
        labels = draw_road(index)
        labels[:20] = 255
        save_image(tmp_path / f"images/{index}.png", draw_road(index))
        save_mask(tmp_path / f"masks/{index}.tif", labels, nodata=255)
    assert run_command("evaluate", tmp_path, "--model", stub_model, "--gsd", 1)["iou"] == 1


def test_jpeg_masks_need_no_option(tmp_path, stub_model):
    (tmp_path / "masks").mkdir()
    for index in range(2):
        save_image(tmp_path / f"images/{index}.png", draw_road(index))
        Image.fromarray(draw_road(255 * index)).save(tmp_path / f"masks/{index}.jpg")
    assert run_command("evaluate", tmp_path, "--model", stub_model, "--gsd", 1)["iou"] == 1
