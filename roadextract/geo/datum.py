"""Coordinate transformations that avoid PROJ's ballpark operation, which ignores the change of datum."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyproj


class DatumTransformer:
    """A transformer in x, y order. Points for which PROJ has only a ballpark operation go via WGS 84."""

    def __init__(self, source: str, target: str) -> None:
        self._direct = pyproj.Transformer.from_crs(source, target, always_xy=True)
        self.transform_bounds = self._direct.transform_bounds
        self._steps: list[DatumTransformer] = []
        self._strict = None
        names = {getattr(pyproj.CRS(crs).geodetic_crs, "name", "unknown") for crs in (source, target)}
        if len(names) == 2 and not any(name.startswith(("WGS 84", "unknown")) for name in names):
            self._steps = [DatumTransformer(source, "EPSG:4326"), DatumTransformer("EPSG:4326", target)]
            with suppress(pyproj.exceptions.ProjError):
                self._strict = pyproj.Transformer.from_crs(
                    source, target, always_xy=True, allow_ballpark=False
                )

    def transform(self, x: Any, y: Any) -> tuple[Any, Any]:
        direct = self._direct.transform(x, y)
        if not self._steps:
            return direct
        is_exact = self._strict is not None and np.equal(direct, self._strict.transform(x, y)).all(axis=0)
        return tuple(np.where(is_exact, direct, self._steps[1].transform(*self._steps[0].transform(x, y))))
