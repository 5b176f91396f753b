"""A generated town, as true lines and a perturbed copy."""

from pathlib import Path

import numpy as np
import shapely
from measuring import WORK


def write_pair(name: str, corners_a_side: int) -> tuple[Path, Path]:
    """Bent streets on a 90 m grid, and a copy that is offset by 1 m and omits one street in ten."""
    import geopandas as gpd

    rng = np.random.default_rng(0)
    lattice = np.mgrid[:corners_a_side, :corners_a_side].transpose(1, 2, 0)
    corners = lattice * 90.0 + rng.normal(0, 15, lattice.shape) + (500_000, 5_000_000)
    start = np.concatenate([corners[:-1].reshape(-1, 2), corners[:, :-1].reshape(-1, 2)])
    end = np.concatenate([corners[1:].reshape(-1, 2), corners[:, 1:].reshape(-1, 2)])
    streets = np.linspace(start, end, 5, axis=1)
    streets[:, 1:-1] += rng.normal(0, 2, streets[:, 1:-1].shape)
    streets = streets[rng.random(len(streets)) < 0.9]
    proposal = streets[rng.random(len(streets)) < 0.9]
    paths = WORK / f"{name}.truth.fgb", WORK / f"{name}.proposal.fgb"
    for path, xy in zip(paths, (streets, proposal + np.sin(proposal[..., ::-1])), strict=True):
        gpd.GeoSeries(shapely.linestrings(xy), crs=32633).to_file(path)
    return paths
