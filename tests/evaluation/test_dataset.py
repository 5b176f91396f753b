"""Sets of tiles."""

import pytest

import roadextract
from roadextract.evaluation import dataset
from tests.datasets import write_layout
from tests.scored_files import draw_road, get_evaluate_error, save_mask, score_files


def test_multiprocessing_gives_serial_scores_logs_and_errors(tmp_path, monkeypatch, caplog):
    directories = {side: tmp_path / side for side in ("truth", "proposal")}
    for directory in directories.values():
        directory.mkdir()
    for index in range(4):
        save_mask(directories["truth"] / f"{index}.tif", draw_road(3 if index else 2))
        save_mask(directories["proposal"] / f"{index}.tif", draw_road(gap=slice(20 * index)))
    serial = roadextract.evaluate(**directories, road_values=[3]).summary()
    messages = caplog.messages
    assert "`road_values` 3" in messages[0]
    caplog.clear()
    monkeypatch.setattr(dataset, "MIN_TILES_PER_PROCESS", 2)
    assert roadextract.evaluate(**directories, road_values=[3], workers=2).summary() == serial
    assert caplog.messages == messages
    assert {record.name for record in caplog.records} == {"roadextract"}  # Forwarded from the workers.
    save_mask(directories["proposal"] / "2.tif", draw_road(2) + 1)
    save_mask(directories["truth"] / "0.tif", draw_road(3))
    with pytest.raises(roadextract.RoadExtractError, match=r"2\.tif holds 1, 3.*`road_values`"):
        roadextract.evaluate(**directories, workers=2)


def test_multiprocessing_gives_serial_model_scores(tmp_path, monkeypatch, stub_model):
    write_layout(tmp_path, "massachusetts")
    serial = roadextract.evaluate(tmp_path, model=stub_model, split="train").summary()
    counts, original = [], dataset.map_in_processes
    monkeypatch.setattr(dataset, "MIN_TILES_PER_PROCESS", 1)
    monkeypatch.setattr(
        dataset, "map_in_processes", lambda *a, count: counts.append(count) or original(*a, count=count)
    )
    assert roadextract.evaluate(tmp_path, model=stub_model, split="train", workers=2).summary() == serial
    assert counts == [2]


def save_mask_directories(root, **sides):
    for side, tiles in sides.items():
        (root / side).mkdir()
        for index, pixels in enumerate(tiles):
            save_mask(root / side / f"{index}.png", pixels)
    return [root / side for side in sides]


def test_road_value_applies_to_every_tile_of_a_class_map_directory(tmp_path):
    plain, classes = save_mask_directories(
        tmp_path, plain=[draw_road(0), draw_road()], classes=[draw_road(1), draw_road(3)]
    )
    for pair in ((plain, classes), (classes, plain)):
        assert "--road-value" in get_evaluate_error(*pair)
        assert score_files(*pair, "--road-value", 3)["iou"] == 1


def test_road_value_describes_the_truth_and_scale_the_proposal(tmp_path):
    directories = save_mask_directories(
        tmp_path, truth=[draw_road(3) + 1], proposal=[draw_road(200, slice(30)) + 4]
    )
    assert score_files(*directories, "--road-value", 4, "--scale", 255)["iou"] == 0.8
