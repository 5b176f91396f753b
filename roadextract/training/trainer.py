"""The trainer: locks the run directory, builds the tiles, runs the fit loop and exports the model."""

import gc
import logging
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from roadextract.errors import RoadExtractError
from roadextract.model.export import Exporter
from roadextract.model.store import INT8, ONNX, Model, load_model
from roadextract.runtime.devices import choose_device
from roadextract.training import plots
from roadextract.training.benchmark import BenchmarkRunner, Outcome
from roadextract.training.data.crops import Crops
from roadextract.training.data.split import split_test_tiles, split_validation_tiles
from roadextract.training.data.tiles import Tile
from roadextract.training.distributed import Distributed, join_process_group
from roadextract.training.int8 import write_quantised_model
from roadextract.training.job import Job, build_initial_network, restore_legacy_job
from roadextract.training.loop import History, Learner, Loop
from roadextract.training.run_directory import CHECKPOINT, RunDirectory
from roadextract.training.teacher import distil_labels, mine_negatives, retain_attributes

log = logging.getLogger(__name__)

MAX_TILING_FRACTION = 0.2  # Maximum fraction of a time budget for building tiles.
FINALISATION_S = 9  # Time to write the model and the plots, plus Python's start-up and shutdown.


@dataclass(frozen=True)
class Run:
    folder: Path
    steps: int
    iou_before: float
    iou_after: float
    """Both IoUs are on the validation set, which selected the weights, so this is biased. See `unseen`."""
    threshold: float | None
    """Probability threshold. None for a multi-class model, which assigns the highest-scoring class."""
    kept_step: int | None = None
    """The step whose weights were saved. It is 0 if no step improved on the initial weights."""
    test: Outcome | None = None
    """The test result, if the recipe has a `[benchmark]`."""
    unseen: dict[str, dict[str, float]] | None = None
    """Scores `before` and `after` training on the test set, which affects neither weights nor threshold.

    Empty if there were too few labels for a test set, and None if the recipe's `test_share` is 0.
    """


def run_job(job: Job, output: Path, device: str, workers: int | None, overwrite: bool, started: float) -> Run:
    """Train in the directory `output`, or resume there. Minutes count from the monotonic `started`."""
    directory = RunDirectory(output)
    if any(directory.path.resolve() in (model.folder, model.folder.parent) for model in job.models):
        raise RoadExtractError(f"{output} is this run's initial or teacher model. Choose another -o.")
    job = restore_legacy_job(job, directory)
    benchmark = BenchmarkRunner(job.task, job.recipe, job.datasets) if job.recipe.benchmark else None
    with (
        _translate_memory_errors(),
        join_process_group(choose_device(device), workers) as distributed,
        directory.lock_directory(job.key, job.recipe, overwrite) if distributed.is_main else nullcontext(),
    ):
        metadata = distributed.broadcast_value(directory.read_metadata(job.key))
        for name in job.key.unverified if metadata and distributed.is_main else ():
            log.warning("Cannot verify that %s is unchanged since this run started.", name)
        if result := metadata.get("result"):
            log.info("This run is finished already.")
        else:
            if benchmark and distributed.is_main and not metadata:
                check_start = time.monotonic()
                benchmark.check_data()
                started += time.monotonic() - check_start  # The benchmark is excluded from the time budget.
            result = Trainer(job, directory, distributed).run_training(started)
        if not (benchmark and distributed.is_main):
            return Run(directory.path, **result)
        gc.collect()  # Release the CUDA graphs, which hold gigabytes of GPU memory.
        torch.cuda.empty_cache()
        return Run(directory.path, **result, test=benchmark.run_test(directory, str(distributed.device)))


@contextmanager
def _translate_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # Only CUDA raises a specific class; MPS has only the message.
        if "out of memory" not in str(error):
            raise
        raise RoadExtractError(
            "The GPU is out of memory. Lower batch or crop_px in the recipe, or use --device cpu."
        ) from None


class Trainer:
    def __init__(self, job: Job, directory: RunDirectory, distributed: Distributed) -> None:
        self.job, self.recipe, self.directory, self.distributed = job, job.recipe, directory, distributed
        self._saved_step: int | None = None

    def run_training(self, start_time: float) -> dict[str, Any]:
        """Train, or resume from the checkpoint, and return the fields of a `Run`."""
        task, parent = self.job.task, self.job.parent
        directory, distributed = self.directory, self.distributed
        network = build_initial_network(self.recipe, task.card, parent, self.job.warm_start)
        splits = self._prepare_tiles() if distributed.is_main else ([], [], [])
        training, held_out, test = distributed.broadcast_value(splits)
        source_weights = [data.weight for data in self.job.datasets]
        crops = Crops(training, source_weights, self.recipe, task, distributed.device)
        if distributed.is_main:
            with directory.draft_report("crops.png") as draft:
                plots.draw_crops(crops, draft)
            log.info("Check that the labels align with the imagery in %s.", directory / "crops.png")
            template = parent.folder if parent else directory / "model"
            self._exporter = Exporter(network, template / ONNX if (template / ONNX).exists() else None)
            if test and parent and "unseen_before" not in directory.metadata:
                test_start = time.monotonic()
                directory.update_metadata(
                    unseen_before=self._score_model(parent, test), test_s=time.monotonic() - test_start
                )
        learner = Learner(network, self.recipe, distributed)
        loop = Loop(learner, crops, held_out, directory / CHECKPOINT, directory.manifest.write_file)
        reserved_s = FINALISATION_S + directory.metadata.get("test_s", 0)
        history = loop.run_training(
            start_time, reserved_s, self._record_progress, parent.card.threshold if parent else None
        )
        if distributed.is_main:
            self._record_progress(history)
            self._add_quantised_model(history, crops)
            network.load_state_dict(history.best_weights)
            with directory.draft_report("predictions.png") as draft:
                plots.draw_predictions(network, held_out, task, history.best["threshold"], draft)
            with directory.draft_report("curves.png") as draft:
                plots.draw_curves(history.rows, draft)
        if history.diverged:
            raise RoadExtractError(
                f"The loss became NaN at step {history.step + 1}. {directory.path} keeps the best weights "
                "from before that. Lower learning_rate in the recipe."
            )
        result = self._finish_run(history, len(training), test) if distributed.is_main else {}
        return distributed.broadcast_value(result)

    def _prepare_tiles(self) -> tuple[list[Tile], list[Tile], list[Tile]]:
        """Return the training, validation and test tiles. An earlier run is replaced only on success."""
        task, datasets, recipe = self.job.task, self.job.datasets, self.recipe
        metadata = self.directory.read_metadata(self.job.key)
        # A resumed run must rebuild the same tiles, so it has no deadline.
        minutes = math.inf if "tiles" in metadata else recipe.minutes or math.inf
        deadline = time.monotonic() + MAX_TILING_FRACTION * 60 * minutes
        max_tiles = metadata.get("tiles", recipe.tiles)
        tiles, is_complete = self.job.builder.cut_tiles(self.directory.scratch / "tiles", max_tiles, deadline)
        if not is_complete:
            self.recipe = recipe.replace_values(tiles=len(tiles))
            log.info("Using a sample of %d tiles. Increase --minutes or `tiles` for more.", len(tiles))
        credits = []
        for index, data in enumerate(datasets):
            source_tiles = [tile for tile in tiles if tile.source == index]
            if data.labelled and not any(tile.foreground_px for tile in source_tiles):
                origin = data.labels.path if data.labels else data.paths[0]
                raise RoadExtractError(f"The labels of {origin} are empty: {task.empty_reason}.")
            extent, _ = task.describe_extent([tile.counted_px for tile in source_tiles])
            credits.append({"name": data.name, **extent, "credit": data.credit})
        data_used = [entry for entry in task.card.data if entry not in credits] + credits
        self._card = replace(task.card, label_kind=self.job.builder.label_kind, data=data_used)
        labelled = [tile for tile in tiles if datasets[tile.source].labelled]
        max_px = 1e6 * recipe.most_held_mpx
        rest, test = split_test_tiles(labelled, recipe.test_share or 0, recipe.seed, max_px, task.min_test_px)
        training, held_out = split_validation_tiles(rest, recipe.held_out, recipe.seed, max_px)
        training = self._apply_pseudo_labels(training, [t for t in tiles if not datasets[t.source].labelled])
        self.directory.begin_run(self.job.key, recipe, self.job.parent.digest if self.job.parent else None)
        self.directory.update_metadata(tiles=None if is_complete else len(tiles))
        self.directory.write_text("recipe.toml", self.recipe.to_toml())
        _, extent_text = task.describe_extent([tile.counted_px for tile in tiles])
        counts = len(training), len(held_out), len(test)
        log.info("%s labelled: %d training, %d validation and %d test tiles.", extent_text, *counts)
        return training, held_out, test

    def _apply_pseudo_labels(self, tiles: list[Tile], unlabelled: list[Tile]) -> list[Tile]:
        job, device = self.job, str(self.distributed.device)
        initial_model = job.parent or next(reversed(job.warm_start), None)
        if initial_model and self.recipe.augmentation.hard_negatives and not job.task.categorical:
            tiles = [*mine_negatives(tiles, initial_model, device)]
        if job.teacher:
            fraction, tta = self.recipe.teacher_share, self.recipe.teacher_tta
            return [*distil_labels(tiles + unlabelled, job.teacher, job.datasets, fraction, device, tta)]
        if job.parent and tiles[0].has_auxiliary:
            return [*retain_attributes(tiles, job.parent, device)]
        return tiles

    def _score_model(self, model: Model, tiles: list[Tile]) -> dict[str, float]:
        return self.job.task.score_tiles(model, map(Tile.read_pixels, tiles), str(self.distributed.device))

    def _record_progress(self, history: History) -> None:
        """Write the metrics, and the model if it has improved."""
        self.directory.write_metrics(history.rows, [data.name for data in self.job.datasets])
        best = history.best
        if best["step"] != self._saved_step:
            ious = {self.job.datasets[index].name: round(iou, 4) for index, iou in best["by_source"].items()}
            threshold = best["threshold"] or self._card.threshold
            card = replace(self._card, threshold=threshold, scores={"held_out_iou": ious})
            if self.job.parent and not best["step"]:  # No step improved the model, so its card is unchanged.
                card = self.job.parent.card
            self._exporter.write_model(history.best_weights, card, self.directory.scratch / "model")
            # An existing quantised model has stale weights.
            self.directory.manifest.remove_files(self.directory / "model" / INT8)
            self.directory.publish_files("model")
            self._saved_step = best["step"]

    def _add_quantised_model(self, history: History, crops: Crops) -> None:
        draft, parent = load_model(self.directory.scratch), self.job.parent
        if parent and not history.best["step"]:
            with suppress(FileNotFoundError):
                shutil.copyfile(parent.folder / INT8, draft.folder / INT8)
        else:
            write_quantised_model(draft, crops)
        if (draft.folder / INT8).exists():
            self.directory.publish_files(f"model/{INT8}")

    def _finish_run(self, history: History, tile_count: int, test: list[Tile]) -> dict[str, Any]:
        steps, best = history.steps or history.step, history.best
        if history.step < steps:
            log.warning("The time budget ran out at step %d of %d.", history.step, steps)
        self.directory.write_text(
            "recipe.toml", self.recipe.replace_values(minutes=None, steps=steps).to_toml()
        )
        result = {"steps": history.step, "iou_before": history.rows[0]["iou"], "iou_after": best["iou"]}
        result |= {"threshold": best["threshold"], "kept_step": best["step"]}
        if self.recipe.test_share:
            before = self.directory.metadata.get("unseen_before")
            result["unseen"] = {"before": before} if before else {}
            if test:
                unchanged = before and not best["step"]
                result["unseen"]["after"] = (
                    before if unchanged else self._score_model(load_model(self.directory.path), test)
                )
        epochs = history.step * self.recipe.batch * self.distributed.world_size / tile_count
        self.directory.update_metadata(result=result, epochs=epochs)
        return result
