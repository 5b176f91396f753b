"""End-to-end `predict` against geoai on one CUDA device, and its agreement with a CPU's mask.

python benchmarks/gpu_predict.py DATA
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from measuring import (
    build_command,
    call_in_subprocess,
    make_parser,
    measure_process,
    print_heading,
    print_row,
)
from mosaics import make_mosaic

PEERS = Path(__file__).with_name("peers.py")


def compute_mask_iou(first_path, second_path):
    with rasterio.open(first_path) as first, rasterio.open(second_path) as second:
        first_mask, second_mask = first.read(1) == 1, second.read(1) == 1
    return np.count_nonzero(first_mask & second_mask) / np.count_nonzero(first_mask | second_mask)


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["default", "accurate"])
    parser.add_argument("--side", type=int, default=12, help="tiles of 1.5 km along the scene's side")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    scene, small_scene = (
        call_in_subprocess(make_mosaic, arguments.data, side) for side in (arguments.side, 1)
    )
    print_heading(f"{(1.5 * arguments.side) ** 2:.0f} km²", "roadextract", "geoai", "Mask IoU with a CPU")
    with TemporaryDirectory() as name:
        directory = Path(name)

        def run_predict(path, model, device, *options):
            options += "--model", model, "--device", device, "--tta", "none", "--overlap", 128, "--overwrite"
            return measure_process(
                *build_command("predict", path, "-o", directory / f"{device}.gpkg", *options)
            )

        for model in arguments.models:
            cost = run_predict(scene, model, arguments.device)
            peer_cost = measure_process(
                PEERS, "geoai", scene, directory / "geoai.tif", model, arguments.device
            )
            run_predict(small_scene, model, arguments.device)
            run_predict(small_scene, model, "cpu", "--float32")
            iou = compute_mask_iou(directory / f"{arguments.device}.mask.tif", directory / "cpu.mask.tif")
            print_row(Path(model).name, f"{cost.wall_s:.1f} s", f"{peer_cost.wall_s:.1f} s", f"{iou:.4f}")


if __name__ == "__main__":
    main()
