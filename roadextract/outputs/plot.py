"""Plots results with matplotlib, in the colours of the QGIS styles."""

from collections.abc import Mapping
from typing import Any

import geopandas
import numpy as np
from matplotlib import patheffects, pyplot
from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D

from roadextract.io.tables import Table
from roadextract.outputs.preview import Thumbnail
from roadextract.outputs.styles import CASING, RULES, Rule, get_confidence_colours

_POINTS_PER_MM = 72 / 25.4


def plot_network(table: Table, crs: Any, thumbnail: Thumbnail | None, ax: Axes | None) -> Axes:
    """Plot a table of roads, over `thumbnail` if it is given."""
    ax = ax or pyplot.subplots(figsize=(9, 9))[1]
    if thumbnail:
        grid = thumbnail.grid
        to_map = Affine2D(np.reshape(grid.transform[:9], (3, 3)))
        ax.imshow(thumbnail.rgb, extent=(0, grid.width, grid.height, 0), transform=to_map + ax.transData)
        left, bottom, right, top = grid.footprint.bounds
        ax.set(xlim=(left, right), ylim=(bottom, top))
    roads = table.to_geodataframe(crs)
    colours, bridged = get_confidence_colours(table.columns["confidence"]), table.columns["bridged_m"] > 0
    parts = [(rule, roads[(colours == rule.colour) & (bridged == rule.dashed)]) for rule in RULES["roads"]]
    return _draw_parts(ax, parts[::-1])


def plot_comparison(tables: Mapping[str, Table], crs: Any, ax: Axes | None) -> Axes:
    """Draw the four layers of a comparison."""
    ax = ax or pyplot.subplots(figsize=(9, 9))[1]
    new = tables["new"].to_geodataframe(crs)
    is_driveway = new["kind"] == "driveway"
    parts = [
        (RULES[name][0], tables[name].to_geodataframe(crs)) for name in ("matched", "inferred", "missing")
    ]
    return _draw_parts(ax, [*parts, *zip(RULES["new"], (new[~is_driveway], new[is_driveway]), strict=False)])


def _draw_parts(ax: Axes, parts: list[tuple[Rule, geopandas.GeoDataFrame]]) -> Axes:
    parts = [(rule, lines) for rule, lines in parts if not lines.empty]  # GeoPandas would warn.
    for rule, lines in parts:
        width, line_style = rule.size_mm * _POINTS_PER_MM, "--" if rule.dashed else "-"
        casing = [patheffects.withStroke(linewidth=width + 1, foreground=CASING)]
        stroke = {"color": rule.colour, "linewidth": width, "linestyle": line_style, "path_effects": casing}
        lines.plot(ax=ax, label=rule.label, **stroke)
    if parts:
        ax.legend(reverse=True, loc="lower center", bbox_to_anchor=(0.5, 1.04), ncols=2, fontsize="small")
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=4)  # Coordinate labels are wide.
    return ax
