"""Benchmarks a finished run with a paper's test protocol, and tabulates the published results with it."""

import logging
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from roadextract.errors import RoadExtractError
from roadextract.evaluation.dataset import list_named_samples, score_dataset
from roadextract.inference.engines import make_engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.views import VIEWS
from roadextract.io.fingerprint import compute_fingerprint
from roadextract.io.names import make_stored_name
from roadextract.labels.dataset import DataSet
from roadextract.labels.layouts import find_samples, list_dataset_splits
from roadextract.labels.truth import resolve_mask_options
from roadextract.model.store import Model, load_model
from roadextract.nets.cost import measure_peak_memory_mb
from roadextract.nets.registry import format_variant_name
from roadextract.outputs.error_images import ErrorImages
from roadextract.training.recipe import Figures, Recipe
from roadextract.training.run_directory import RunDirectory
from roadextract.training.task import Task

log = logging.getLogger(__name__)

TIMING_S = 1.0
_COLUMNS = {
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "iou": "IoU",
    "parameters_m": "Parameters (M)",
    "gmac": "GMAC",
    "window_ms": "ms per window",
    "peak_mb": "Peak memory (MB)",
}


@dataclass(frozen=True)
class Outcome:
    figures: dict[str, Any]
    table: str
    """The results as a Markdown table, as in the run's results.md."""


class BenchmarkRunner:
    """Construction and `check_data` validate the test data before training starts."""

    def __init__(self, task: Task, recipe: Recipe, datasets: list[DataSet]) -> None:
        assert recipe.benchmark
        self._task, self._recipe, self._spec, self._data = task, recipe, recipe.benchmark, datasets[0]
        self._root = Path(self._data.paths[0])
        available = list_dataset_splits(self._root) if len(datasets) == 1 and not self._data.labels else []
        self._split = next((split for split in self._spec.splits if split in available), "")
        if not self._split:
            raise RoadExtractError(
                f"The recipe has a [benchmark], so give one directory with the splits train and "
                f"{' or '.join(self._spec.splits)}. Run `roadextract train` for the expected layout."
            )
        self._samples = {split: find_samples(self._root, split) for split in ("train", self._split)}

    def check_data(self) -> None:
        if not self._recipe.photos:
            masks = resolve_mask_options(self._samples[self._split], self._data.masks)
            self._data = replace(self._data, masks=masks)
        for sample in self._samples[self._split]:
            self._task.check_sample(sample, self._data)

    def run_test(self, directory: RunDirectory, device: str) -> Outcome:
        """Score the run's model, unless a result is cached for the same model and test files."""
        model = load_model(directory.path)
        files = [file for sample in self._samples[self._split] for file in (sample.image, sample.labels)]
        key = compute_fingerprint(files, model.digest)
        if directory.metadata.get("tested") != key:
            log.info("Testing on %s.", self._split)
            directory.manifest.remove_files(directory / "errors")
            with directory.draft_report("errors") as draft:
                scores = self._compute_scores(model, draft, device)
            actual = Figures(
                name=f"**{format_variant_name(model.card.architecture, model.card.without)}**, this run",
                parameters_m=model.card.parameters / 1e6,
                gmac=model.card.gmac,
                window_ms=_measure_window_ms(model, device),
                peak_mb=measure_peak_memory_mb(model.to_torch().to(device)),
                **scores,
            )
            caveats = self._list_caveats(directory.metadata["epochs"])
            table = self._format_table(actual, [*caveats, *self._list_conditions(directory.metadata, device)])
            metrics = actual.model_dump(exclude={"name"}) | {"split": self._split, "caveats": caveats}
            directory.update_metadata(tested=key, test={"figures": metrics, "table": table})
        outcome = Outcome(**directory.metadata["test"])
        directory.write_text("results.md", outcome.table + "\n")
        return outcome

    def _compute_scores(self, model: Model, errors: Path, device: str) -> dict[str, Any]:
        options = InferenceOptions(tta=self._spec.tta, device=device, float32=True)
        scorer = self._task.make_scorer(model, self._data, options, ErrorImages(errors, overwrite=True))
        scores = self._task.select_paper_scores(
            score_dataset(list_named_samples(self._root, self._split), scorer)
        )
        return {name: 100 * score for name, score in scores.items()}

    def _list_caveats(self, epochs: float) -> list[str]:
        """List this run's deviations from the paper's protocol."""
        spec, recipe, caveats = self._spec, self._recipe, []
        official = {str(split): count for split, count in spec.official.items()}
        deviations = [
            f"{split} has {len(samples):,} images, not {official[split]:,}"
            for split, samples in self._samples.items()
            if len(samples) != official.get(split, len(samples))
        ]
        if self._split != spec.splits[0]:
            deviations.append(f"there is no {spec.splits[0]} split, so {self._split} was scored")
        if deviations:
            caveats.append(
                f"**Not the full official split**, so the rows are not comparable: {'; '.join(deviations)}."
            )
        if spec.epochs and epochs < spec.epochs:
            caveats.append(f"**The schedule was shortened**: {epochs:.1f} epochs, not {spec.epochs}.")
        if recipe.init != "imagenet":
            caveats.append(f"Training started from {make_stored_name(recipe.init)} weights, not ImageNet's.")
        return caveats

    def _list_conditions(self, metadata: dict[str, Any], device: str) -> list[str]:
        recipe, views, steps = self._recipe, len(VIEWS[self._spec.tta]), metadata["result"]["steps"]
        if device == "cpu":
            engine = f"ONNX Runtime on {torch.get_num_threads()} CPU cores"
        else:
            engine = f"torch on {torch.cuda.get_device_name(device) if device.startswith('cuda') else device}"
        unchanged = metadata["result"].get("kept_step") == 0
        threshold = f" at threshold {value}" if (value := metadata["result"]["threshold"]) else ""
        return [
            f"Trained for {steps:,} step{'s' * (steps != 1)} of {recipe.batch} crops of {recipe.crop_px} px "
            f"({metadata['epochs']:.1f} epochs), keeping the weights with the "
            f"{'lowest loss' if recipe.keep == 'loss' else 'best IoU'} on tiles held out of train.",
            *["**No step improved on the initial weights**, so those were tested."] * unchanged,
            f"Tested on the {len(self._samples[self._split]):,} full images of {self._split}, pooled, "
            f"with {views} view{'s' * (views > 1)}{threshold}. The error images are in errors/.",
            f"GMAC, time and memory are for one view of a 512 px window in float32, timed with {engine}.",
            *self._spec.notes,
        ]

    def _format_table(self, actual: Figures, notes: list[str]) -> str:
        published = (r.model_copy(update={"name": f"{r.name}, published"}) for r in self._spec.published)
        rows = [actual, *published]
        columns = {key: title for key, title in _COLUMNS.items() if getattr(actual, key) is not None}
        columns["iou"] = self._task.iou_name
        cells = [["Model", *columns.values()], ["---"] * (1 + len(columns))]
        for row in rows:
            values = (getattr(row, key) for key in columns)
            cells.append([row.name, *("-" if value is None else f"{value:.2f}" for value in values)])
        table = [f"| {' | '.join(line)} |" for line in cells]
        return "\n".join([f"# {self._spec.title}", "", *table, "", *(f"- {note}" for note in notes)])


def _measure_window_ms(model: Model, device: str) -> float:
    """Return the median time of 30 calls after a warm-up, or of at least 3 once TIMING_S has elapsed."""
    engine = make_engine(model, device, InferenceOptions(float32=True), torch.get_num_threads())
    window = np.random.default_rng(0).integers(0, 256, (1, 512, 512, 3), np.uint8)
    engine(window)
    durations_s: list[float] = []
    while len(durations_s) < (30 if sum(durations_s) < TIMING_S else 3):
        start_time = time.perf_counter()
        engine(window)
        durations_s.append(time.perf_counter() - start_time)
    return 1e3 * statistics.median(durations_s)
