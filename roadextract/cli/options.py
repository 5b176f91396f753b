"""Options that several commands take, each declared once."""

import re
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from roadextract.cli.program import GroupedOption

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

# Each of these declares an option under one heading of --help.
input_option = partial(click.option, cls=GroupedOption, group="Input")
output_option = partial(click.option, cls=GroupedOption, group="Output")
area_option = partial(click.option, cls=GroupedOption, group="Area of interest")
mask_option = partial(click.option, cls=GroupedOption, group="Mask")
model_option = partial(click.option, cls=GroupedOption, group="Model")
graph_option = partial(click.option, cls=GroupedOption, group="Vectorisation")
hardware_option = partial(click.option, cls=GroupedOption, group="Hardware")
METRES: dict[str, Any] = {"type": float, "metavar": "METRES"}
PIXEL_VALUE: dict[str, Any] = {"type": float, "metavar": "VALUE"}


class Numbers(click.ParamType):
    """A comma-separated list of numbers."""

    name = "numbers"

    def __init__(self, kind: type[int] | type[float]) -> None:
        self.kind = kind

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return tuple(self.kind(part) for part in value.split(","))
        except ValueError:
            self.fail(f"{value!r} is not a list of numbers joined by commas", param, ctx)


def parse_road_values(text: str) -> tuple[float | str, ...]:
    """Split comma-separated pixel values or class names."""
    return tuple(
        float(part) if re.fullmatch(r" *-?\d+(\.\d*)? *", part) else part for part in text.split(",")
    )


def combine_options(*options: Decorator) -> Decorator:
    def decorate_command(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate_command


def declare_output(help_text: str, *, required: bool = True) -> Decorator:
    return output_option("-o", "--output", required=required, type=click.Path(path_type=Path), help=help_text)


output = declare_output("Output file: .gpkg, .geojson, .fgb, .parquet, .shp or, for roads, .osm.")
overwrite = output_option("--overwrite", is_flag=True, help="Replace the outputs of an earlier run.")
graph = combine_options(
    graph_option("--threshold", type=float, help="Minimum probability of a road pixel, 0 to 1."),
    graph_option("--max-gap", "max_gap_m", **METRES, help="Longest gap to bridge; 0 for none."),
)
mask_values = combine_options(
    mask_option(
        "--road-value",
        "road_values",
        type=parse_road_values,
        metavar="VALUE,...",
        help="Road classes: pixel values of masks, or class names of annotations.",
    ),
    mask_option("--scale", type=float, metavar="N", help="Pixel value of probability 1, such as 100."),
    mask_option("--band", type=int, metavar="N", help="Mask band that holds the roads, from 1."),
)
mask_nodata = mask_option("--mask-nodata", **PIXEL_VALUE, help="NoData value of the masks in DATA.")
hardware = combine_options(
    hardware_option("--device", help="auto, cpu, cuda, cuda:N or mps.  [default: auto]"),
    hardware_option("--workers", type=int, help="Number of CPU cores.  [default: all]"),
)
georeference = combine_options(
    input_option("--crs", help="CRS of a file that has none, such as EPSG:32633."),
    input_option("--gsd", "gsd_m", **METRES, help="Pixel size of an image without georeferencing."),
)
reading = combine_options(
    input_option("--bands", type=Numbers(int), metavar="R,G,B", help="RGB bands (or one band), from 1."),
    georeference,
    model_option("--resolution", "resolution_m", **METRES, help="Pixel size of the network's input."),
)
scene = combine_options(
    input_option("--layer", metavar="NAME", help="Subdataset of a file, or layer of a service."),
    input_option("--nodata", **PIXEL_VALUE, help="NoData value; turns collar detection off."),
    area_option("--bbox", type=Numbers(float), metavar="WEST,SOUTH,EAST,NORTH", help="Extent in WGS 84."),
)
inference = combine_options(
    model_option("--model", help="'default', 'accurate', a model directory or a training run."),
    model_option(
        "--tta",
        type=click.Choice(["auto", "none", "flip", "d4", "full"]),
        help="Test-time augmentation with 1, 2, 8 or 24 views; auto uses 1 or 2.  [default: auto]",
    ),
    model_option("--window", "window_px", type=int, help="Window size in pixels.  [default: 512]"),
    model_option("--overlap", "overlap_px", type=int, help="Overlap in pixels.  [default: window / 8]"),
    model_option("--float32", is_flag=True, help="Use float32 instead of int8 (CPU) or float16 (CUDA)."),
)


def make_vector_option(
    name: str, help_text: str, option: Callable[..., Decorator] = input_option
) -> Decorator:
    """Add `--NAME FILE`, with a layer, a filter and a CRS. The command receives one `VectorSource`."""
    return _make_vector_decorator(
        name, option(f"--{name}", metavar="FILE", help=help_text), f"--{name}", option
    )


def make_vector_argument(name: str) -> Decorator:
    """Add a positional vector file, with the same options as `make_vector_option`."""
    return _make_vector_decorator(name, click.argument(name), name.upper(), input_option)


def _make_vector_decorator(
    name: str, file: Decorator, label: str, option: Callable[..., Decorator]
) -> Decorator:
    def decorate_command(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def run_command(**options: Any) -> Any:
            layer, where, crs = (options.pop(f"{name}_{key}", None) for key in ("layer", "where", "crs"))
            if name in options:
                from roadextract.io.vectors import VectorSource

                options[name] = VectorSource(options[name], layer, where, f"--{name}", crs)
            elif layer or where or crs:
                raise click.UsageError(f"--{name}-layer, --{name}-where and --{name}-crs need --{name}.")
            return command(**options)

        return combine_options(
            file,
            option(f"--{name}-layer", metavar="NAME", help=f"Layer of {label}."),
            option(f"--{name}-where", metavar="SQL", help=f"Attribute filter for {label}."),
            option(f"--{name}-crs", metavar="CRS", help=f"CRS of {label}, if it has none."),
        )(run_command)

    return decorate_command


exclude = make_vector_option("exclude", "Polygons to exclude, such as clouds.", area_option)
area = combine_options(
    make_vector_option("aoi", "Polygons to process.", area_option),
    area_option(
        "--bounds", type=Numbers(float), metavar="LEFT,BOTTOM,RIGHT,TOP", help="Extent in the scene's CRS."
    ),
    exclude,
)
