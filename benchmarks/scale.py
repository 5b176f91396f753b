"""How `predict`'s memory and time grow with the scene, and what a kill at 70 % costs. Default settings.

python benchmarks/scale.py DATA [--huge]
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import WORK, build_predict_command, make_parser, measure_process
from mosaics import make_mosaic, make_repeated_vrt

COPY = "import sys, rasterio.shutil; rasterio.shutil.copy(*sys.argv[1:3], driver=sys.argv[3])"


def main():
    parser = make_parser(__doc__)
    parser.add_argument(
        "--huge", action="store_true", help="also over 2 gigapixels: some minutes, and 6 GB of disk"
    )
    parser.add_argument("--formats", nargs="*", default=["GTiff", "JPEG", "PNG"], help="untiled forms to try")
    args = parser.parse_args()
    tiled = {(side * 1.5) ** 2: make_mosaic(args.data, side) for side in (3, 10)}
    scenes = [("tiled", mpx, path) for mpx, path in tiled.items()]
    for driver in args.formats:
        for mpx, path in tiled.items():
            if not (copy := path.with_suffix(f".{driver.lower()}")).exists():
                measure_process("-c", COPY, path, copy, driver)
            scenes.append(("striped" if driver == "GTiff" else driver, mpx, copy))
    if args.huge:
        scenes.append(("VRT", 225 * 9, make_repeated_vrt(tiled[225], 3)))

    with TemporaryDirectory(dir=WORK) as directory:
        command = build_predict_command(directory)
        print(f"{'':10}{'Mpx':>7}{'wall s':>9}{'ms/Mpx':>9}{'peak MB':>9}")
        seconds = {}
        for name, mpx, scene in scenes:
            cost = measure_process(*command, scene)
            seconds[scene] = cost.wall_s
            print(
                f"{name:10}{mpx:7.0f}{cost.wall_s:9.1f}{cost.wall_s / mpx * 1e3:9.0f}{cost.peak_mb:9.0f}",
                flush=True,
            )

        with subprocess.Popen([sys.executable, *command, tiled[225]]) as process:
            blocks = Path(directory, "r.gpkg.work", "blocks")
            while process.poll() is None and _count_finished_mpx(blocks) < 0.7 * 225:
                time.sleep(0.05)
            process.kill()
        done, rest = _count_finished_mpx(blocks) / 225, measure_process(*command, tiled[225])
        print(f"Killed with {done:.0%} done, resuming takes {rest.wall_s / seconds[tiled[225]]:.0%} of a run")


def _count_finished_mpx(blocks):
    """A block's file is named for its box. Adjacent blocks overlap by 64 px."""
    boxes = [map(int, path.name.split("-")) for path in blocks.glob("*/*") if not path.suffix]
    return sum((bottom - top - 64) * (right - left - 64) for top, left, bottom, right in boxes) / 1e6


if __name__ == "__main__":
    main()
