"""Cuts labelled data of any kind into tiles."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from roadextract.errors import RoadExtractError
from roadextract.io.names import is_remote, make_stored_name
from roadextract.io.vectors import VectorSource
from roadextract.labels.dataset import DataSet
from roadextract.training.data.split import MIN_AREAS
from roadextract.training.data.tiles import Tile
from roadextract.training.recipe import DataSource, Recipe, strip_url_credentials
from roadextract.training.task import Task


def list_data_sets(dataset: DataSet, recipe: Recipe) -> list[DataSet]:
    """Split `dataset` into its sources, with names that are safe to store in a model card."""
    options = replace(dataset.options, gsd_m=dataset.options.gsd_m or recipe.gsd_m)
    dataset = replace(dataset, options=options, surface=bool(recipe.surface))
    if dataset.labels:
        return [replace(dataset, name=Path(make_stored_name(dataset.labels.path)).stem)]
    if not recipe.source:
        # A local directory may be given as "." or "..".
        names = [make_stored_name(p if is_remote(p) else Path(p).resolve()) for p in dataset.paths]
        return [replace(dataset, name=n, paths=(p,)) for n, p in zip(names, dataset.paths, strict=True)]
    if len(dataset.paths) > 1:
        raise RoadExtractError("The recipe has [[source]] tables, so give only their parent directory.")
    return [_apply_source(dataset, source) for source in recipe.source if source.labelled or recipe.teacher]


def _apply_source(parent: DataSet, source: DataSource) -> DataSet:
    """Return the data set of one `[[source]]` table, whose directory is inside that of `parent`."""
    directory, where = Path(parent.paths[0], source.folder), source.not_roads_where or None
    return replace(
        parent,
        name=make_stored_name(source.folder),
        paths=(directory,),
        options=replace(parent.options, gsd_m=source.gsd_m or parent.options.gsd_m),
        credit=strip_url_credentials(source.credit),
        surface=source.surface or parent.surface,
        not_roads=VectorSource(directory / source.not_roads, where=where) if source.not_roads else None,
        **source.model_dump(include={"weight", "redraw", "labelled", "streets_only", "teacher_km2"}),
    )


class TileBuilder:
    """Construction reads only file headers, and raises every error that they reveal."""

    def __init__(self, datasets: Sequence[DataSet], task: Task) -> None:
        self._datasets, self._categorical = datasets, task.categorical
        self._sources = [task.make_tile_source(data) for data in datasets]
        self.files = [file for source in self._sources for file in source.files]
        """All input files on which the tiles depend."""

    @property
    def label_kind(self) -> Literal["centreline", "surface"]:
        """A model can measure widths only if every source labels full road surfaces."""
        return "centreline" if any(source.fixed_width for source in self._sources) else "surface"

    def cut_tiles(self, directory: Path, max_tiles: int | None, deadline: float) -> tuple[list[Tile], bool]:
        """Write tiles from the sources in round-robin order. Return them, and whether all were written."""
        directory.mkdir(parents=True, exist_ok=True)
        generators = {index: source.generate_tiles(directory) for index, source in enumerate(self._sources)}
        tiles: list[Tile] = []
        while generators:
            for index, generator in list(generators.items()):
                if len(tiles) == max_tiles or (time.monotonic() > deadline and len(tiles) >= MIN_AREAS):
                    return tiles, False
                if arrays := next(generator, None):
                    path = directory / str(len(tiles))
                    tile = Tile.write_arrays(
                        path, arrays.rgb, arrays.label, index, arrays.area, self._categorical
                    )
                    tile = replace(tile, streets_only=self._datasets[index].streets_only)
                    tiles.append(tile if arrays.not_road is None else tile.add_negatives(arrays.not_road))
                else:
                    del generators[index]
        return tiles, True
