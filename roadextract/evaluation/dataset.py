"""Scoring many tiles and pooling their scores. The `Scorer` defines the task: roads or photos."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from roadextract.labels.layouts import Sample, find_samples
from roadextract.metrics.scores import Scores
from roadextract.runtime.processes import map_in_processes
from roadextract.runtime.progress import make_progress_bar

Tile = TypeVar("Tile")
# Starting a process takes as long as scoring half this many small tiles.
MIN_TILES_PER_PROCESS = 50
MAX_PROCESSES = 8  # Each may hold a model.


class Scorer(Protocol):
    """A loaded model, with the scoring method of its task."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """The model's classes, if it has several."""

    def score_sample(self, name: str, sample: Sample) -> Scores: ...


def list_named_samples(root: str | Path, split: str | None) -> dict[str, Sample]:
    """Return the samples of one split, by name: by default `valid`, or all if it has no splits."""
    samples = find_samples(root, split or "valid", or_all=split is None)
    samples_by_name = {sample.image.stem: sample for sample in samples}
    if len(samples_by_name) < len(samples):  # File stems may repeat across subdirectories, such as cities.
        samples_by_name = {"_".join(s.image.relative_to(root).with_suffix("").parts): s for s in samples}
    return samples_by_name


def score_dataset(samples: Mapping[str, Sample], scorer: Scorer, processes: int = 1) -> Scores:
    return replace(score_tiles(samples, scorer.score_sample, processes), class_names=scorer.class_names)


def choose_process_count(tile_count: int, cpu_count: int) -> int:
    return max(1, min(cpu_count, MAX_PROCESSES, tile_count // MIN_TILES_PER_PROCESS))


def score_tiles(
    tiles: Mapping[str, Tile], score: Callable[[str, Tile], Scores], processes: int = 1
) -> Scores:
    """Score each named tile, with a progress bar, and pool the results."""
    scores = {}
    map_tiles = partial(map_in_processes, count=processes) if processes > 1 else map
    with make_progress_bar(len(tiles), "tiles", visible=len(tiles) > 1) as bar:
        for result, name in zip(map_tiles(score, tiles, tiles.values()), tiles, strict=True):
            scores[name] = result
            bar.update()
    return Scores.pool_tiles(scores)
