"""COCO, LabelMe and CVAT labels in `evaluate` and `train`."""

import base64
import json

import numpy as np
import pytest
import shapely

import roadextract
from tests.datasets import save_image, save_pixels
from tests.runs import TINY, make_training_job
from tests.scenes import town
from tests.scored_files import draw_road, save_mask
from tests.support import run_command, run_failing_command

ROAD_RING = [0, 47, 150, 47, 150, 54, 0, 54]
BUILDING_RING = [10, 10, 40, 10, 40, 30, 10, 30]


def save_json(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding)
    return path


def make_coco(images, categories=("building", "road")):
    """`images` maps each file name to pairs of a category id, counted from 1, and a segmentation."""
    return {
        "images": [
            {"id": i, "file_name": name, "width": 150, "height": 100} for i, name in enumerate(images)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(categories, 1)],
        "annotations": [
            {"image_id": i, "category_id": category_id, "segmentation": segmentation}
            for i, shapes in enumerate(images.values())
            for category_id, segmentation in shapes
        ],
    }


def make_labelme(*shapes, size=(150, 100)):
    return {"imagePath": "..\\a.png", "imageWidth": size[0], "imageHeight": size[1], "shapes": list(shapes)}


def make_shape(label, shape_type, coordinates, **members):
    points = np.reshape(coordinates, (-1, 2)).tolist()
    return {"label": label, "shape_type": shape_type, "points": points, **members}


@pytest.fixture
def command(tmp_path, stub_model):
    return "evaluate", tmp_path, "--model", stub_model, "--gsd", 1


@pytest.mark.parametrize(
    ("image", "annotations", "file_name"),
    [
        ("valid/a.png", "valid/_annotations.coco.json", "a.png"),
        ("val2017/a.png", "annotations/instances_val2017.json", "a.png"),
        ("images/a.png", "annotations/instances_Validation.json", "a.png"),
        ("images/x/a.png", "result.json", "images\\x\\a.png"),
        ("images/a.png", "labels/a.json", "a.png"),
    ],
)
def test_coco_polygons_of_the_road_category_are_scored(tmp_path, command, image, annotations, file_name):
    save_image(tmp_path / image, draw_road(gap=slice(75, None)))
    save_image(tmp_path / "train/a.png", draw_road(0))
    save_json(tmp_path / "train/_annotations.coco.json", make_coco({"a.png": []}))
    save_json(tmp_path / annotations, make_coco({file_name: [(1, [BUILDING_RING]), (2, [ROAD_RING])]}))
    if image.startswith("images") and "Validation" not in annotations:
        (tmp_path / "train/_annotations.coco.json").unlink()
    scores = run_command(*command)
    assert (scores["precision"], scores["recall"], len(scores["tiles"])) == (1, 0.5, 1)


@pytest.mark.parametrize(
    "counts", ["_17m2000PR>0PnA000aN", [47, *[7, 93] * 2, 7, 14493, *[7, 93] * 2, 7, 46]]
)
def test_coco_run_lengths_are_decoded(tmp_path, command, counts):
    save_image(tmp_path / "a.png", draw_road())
    save_json(tmp_path / "coco.json", make_coco({"a.png": [(2, {"size": [100, 150], "counts": counts})]}))
    scores = run_command(*command)
    assert (scores["precision"], scores["recall"]) == (6 / 150, 1)


def test_roboflow_supercategory_is_not_a_class(tmp_path, command):
    coco = make_coco({"a.png": [(2, [ROAD_RING])]}, ("roads", "Road"))
    coco["categories"][1]["supercategory"] = "roads"
    save_image(tmp_path / "a.png", draw_road())
    save_json(tmp_path / "coco.json", coco, "utf-8-sig")
    assert run_command(*command)["iou"] == 1


def test_ambiguous_classes_require_road_value(tmp_path, command, stub_model):
    save_image(tmp_path / "a.png", draw_road())
    coco = make_coco({"a.png": [(1, [BUILDING_RING]), (2, [ROAD_RING])]}, ("road", "Dirt road"))
    save_json(tmp_path / "coco.json", coco)
    for options in ((), ("--road-value", 7)):
        assert "dirt road, road. Give the names of the road classes with --road-value" in run_failing_command(
            *command, *options
        )
    for value in (2, "Dirt road"):
        assert run_command(*command, "--road-value", value)["iou"] == 1
    assert (
        roadextract.evaluate(tmp_path, model=stub_model, gsd_m=1, road_values=["Dirt road"]).pixels.iou == 1
    )


@pytest.mark.parametrize(
    ("shape_type", "coordinates"),
    [
        ("polygon", ROAD_RING),
        (None, ROAD_RING),
        ("rectangle", [150, 54, 0, 47]),
        ("linestrip", [0, 50.5, 70, 50.5, 150, 50.5]),
        ("mask", [0, 40, 149, 99]),
    ],
)
@pytest.mark.parametrize("georeferenced", [False, True])
def test_labelme_shapes_are_in_pixel_coordinates(tmp_path, command, shape_type, coordinates, georeferenced):
    bitmap = base64.b64encode(save_pixels(tmp_path / ".bitmap.png", draw_road(1)[40:]).read_bytes()).decode()
    if georeferenced:
        save_mask(tmp_path / "a.tif", draw_road(160) + 40 + np.arange(150, dtype=np.uint8) % 9)
    else:
        save_image(tmp_path / "a.png", draw_road())
    shapes = make_shape("Straße", shape_type, coordinates, mask=bitmap), make_shape("Straße", "point", [5, 5])
    save_json(tmp_path / "a.json", make_labelme(*shapes))
    scores = run_command(*command)
    assert scores["iou"] == 1
    assert scores["apls"] > 0.98


def test_labelme_classes_belong_to_the_whole_data_set(tmp_path, command):
    for name, shape in (("a", ("road", "polygon", ROAD_RING)), ("b", ("water", "circle", [30, 30, 40, 30]))):
        save_image(tmp_path / f"images/{name}.png", draw_road(name == "a"))
        save_json(tmp_path / f"labels/{name}.json", make_labelme(make_shape(*shape)))
    assert run_command(*command)["iou"] == 1


def test_cvat_label_map_selects_the_road_colour(tmp_path, command):
    (tmp_path / "labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nbuilding:250,50,83::\nroad:51,221,255::\n"
    )
    labels = draw_road(1)[..., None] * np.uint8([51, 221, 255])
    labels[10:30, 10:40] = 250, 50, 83
    save_image(tmp_path / "JPEGImages/a.png", draw_road())
    save_pixels(tmp_path / "SegmentationClass/a.png", labels)
    assert run_command(*command)["iou"] == 1
    assert run_command(*command, "--band", 1, "--road-value", 250)["iou"] == 0


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_coco({"absent.png": []}), "absent.png"),
        (make_coco({"a.png": [(2, [])]}), "no segmentation"),
        (make_coco({"a.png": [(9, [ROAD_RING])]}), "missing key 9"),
        (make_labelme(make_shape("road", "Line", [1, 2, 3, 4])), "unknown shape_type 'Line'"),
        (make_labelme(make_shape("road", "line", [1, 2, 3, None])), "NaN"),
        (make_labelme(size=("300", "200")), "300 x 200"),
        (make_labelme(make_shape("road", "line", [1, 2])), "LabelMe"),
    ],
)
def test_invalid_annotations_raise_error_with_cause(tmp_path, command, content, expected):
    save_image(tmp_path / "a.png", draw_road())
    save_json(tmp_path / ("a.json" if "shapes" in content else "coco.json"), content)
    assert expected in run_failing_command(*command)


@pytest.mark.parametrize("annotation_format", ["coco", "labelme"])
def test_train_reads_annotations(tmp_path, annotation_format):
    polygons = {}
    for seed in range(3):
        image, transform, streets = town(200, seed)
        save_pixels(tmp_path / f"data/{seed}.png", image)
        rings = [shapely.get_coordinates(polygon) for polygon in shapely.buffer(streets, 3.5)]
        polygons[seed] = [np.column_stack(~transform @ tuple(ring.T)).ravel().tolist() for ring in rings]
        if annotation_format == "labelme":
            shapes = (make_shape("road", "polygon", ring) for ring in polygons[seed])
            save_json(tmp_path / f"data/{seed}.json", make_labelme(*shapes, size=(400, 400)))
    if annotation_format == "coco":
        coco = make_coco({f"{seed}.png": [(2, rings)] for seed, rings in polygons.items()})
        coco["images"] = [image | {"width": 400, "height": 400} for image in coco["images"]]
        save_json(tmp_path / "data/coco.json", coco)
    (tmp_path / "tiny.toml").write_text(TINY)
    command = make_training_job(tmp_path / "data", tmp_path / "tiny.toml")
    assert run_command(*command, "--steps", 1, "-o", tmp_path / "run")["iou_before"] > 0.6
