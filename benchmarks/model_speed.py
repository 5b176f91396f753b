"""End-to-end `predict` with each included model, and with another checkout's default, side by side.

python benchmarks/model_speed.py DATA --beside OTHER_CHECKOUT
"""

from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import (
    build_predict_command,
    call_in_subprocess,
    make_parser,
    measure_process,
    print_heading,
    print_row,
)
from mosaics import make_mosaic

TILE_KM2 = 2.25


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    arguments = parser.parse_args()
    # `python -m` prefers the package in the working directory to the installed one.
    jobs = [("default", Path(), 4, ()), ("default", Path(), 4, ("--tta", "none"))]
    jobs += [("default, in the other checkout", arguments.beside, 4, ())] * bool(arguments.beside)
    jobs += [("accurate", Path(), 3, ("--model", "accurate", "--tta", "none"))]
    print_heading("Model", "Options", "km²", "Seconds", "km² an hour", "Peak MB")
    for name, checkout, side, options in jobs:
        scene, km2 = call_in_subprocess(make_mosaic, arguments.data, side).resolve(), TILE_KM2 * side**2
        with TemporaryDirectory() as directory, chdir(checkout):
            cost = measure_process(*build_predict_command(directory), scene, *options)
        metrics = f"{km2:g}", f"{cost.wall_s:.1f}", f"{3600 * km2 / cost.wall_s:,.0f}", f"{cost.peak_mb:,.0f}"
        print_row(name, " ".join(options), *metrics)


if __name__ == "__main__":
    main()
