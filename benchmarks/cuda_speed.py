"""The full DSWFNet on CUDA: `TorchEngine` against eager float32 one window at a time, as the paper timed it.

python benchmarks/cuda_speed.py
"""

import statistics
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional

from roadextract.inference.torch_engine import TorchEngine
from roadextract.inference.views import VIEWS
from roadextract.model.card import Card
from roadextract.model.store import WEIGHTS, Model
from roadextract.nets.registry import build_network

WINDOWS = {"none": 256, "full": 32}


@torch.inference_mode()
def run_eager(network, windows, views):
    predictions = []
    for window in windows:
        planes = torch.from_numpy(window).cuda().permute(2, 0, 1)[None].contiguous() / 255
        total = 0
        for view in views:
            flips = [2] * view.flip_rows + [3] * view.flip_columns
            inputs = functional.interpolate(planes, view.get_scaled_size(512, 512), mode="bilinear")
            prediction = network((inputs.mT if view.transpose else inputs).flip(flips)).sigmoid().flip(flips)
            total += functional.interpolate(
                prediction.mT if view.transpose else prediction, 512, mode="bilinear"
            )
        predictions.append((total / len(views))[0, 0].cpu().numpy())
    return predictions


def run_engine(engine, windows, views):
    """From several threads, as `predict` calls it."""
    with ThreadPoolExecutor(4) as pool:
        batches = np.split(windows, len(windows) // engine.batch)
        return list(pool.map(partial(engine, views=views), batches))


def measure_ms_per_window(run, runner, tta):
    windows = np.random.default_rng(0).integers(0, 256, (WINDOWS[tta], 512, 512, 3), np.uint8)
    windows = windows[: len(windows) // 8] if run is run_eager else windows
    _, *seconds = timeit.repeat(
        partial(run, runner, windows, VIEWS[tta]), number=1, repeat=4
    )  # the first warms up
    return 1e3 * statistics.median(seconds) / len(windows)


def measure_speeds():
    """For 1 and 24 views, milliseconds per window: eager, and `TorchEngine`."""
    with TemporaryDirectory() as directory:
        network = build_network("dswfnet").eval()
        save_file(network.state_dict(), Path(directory, WEIGHTS))
        engine = TorchEngine(Model("dswfnet", Path(directory), Card("dswfnet")), "cuda")
    network.cuda()
    return {
        len(VIEWS[tta]): (
            measure_ms_per_window(run_eager, network, tta),
            measure_ms_per_window(run_engine, engine, tta),
        )
        for tta in WINDOWS
    }


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    for views, (eager_ms, engine_ms) in measure_speeds().items():
        print(
            f"{views:2} views: eager {eager_ms:.2f} ms, ours {engine_ms:.2f} ms, {eager_ms / engine_ms:.1f}x"
        )
