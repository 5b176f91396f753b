"""The fraction of a training step that goes to loading data, and `train`'s memory as the data grows.

python benchmarks/train_speed.py DATA
"""

import math
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import WORK, make_parser, measure_process, print_costs
from mosaics import load_full_tiles


def link_pairs(pairs, directory):
    for index, (image, labels) in enumerate(pairs):
        for kind, file in (("images", image), ("masks", labels)):
            (directory / kind).mkdir(parents=True, exist_ok=True)
            (directory / kind / f"{index}.tif").symlink_to(file.resolve())
    return directory


def time_steps(data, directory, steps=40):
    import torch

    from roadextract.labels.dataset import DataSet
    from roadextract.scene.options import SceneOptions
    from roadextract.training.data.crops import Crops
    from roadextract.training.distributed import Distributed
    from roadextract.training.job import Job, resolve_recipe
    from roadextract.training.loop import Learner

    job = Job(DataSet("", (data,), SceneOptions()), *resolve_recipe("finetune"))
    tiles, _ = job.builder.cut_tiles(directory, None, math.inf)
    crops = Crops(tiles, [1], job.recipe, job.task)
    learner = Learner(job.parent.to_torch(), job.recipe, Distributed(torch.device("cpu")))
    learner.train_step(crops.sample_batch(0), 0, 0)
    loading_s, start = 0, time.perf_counter()
    for step in range(steps):
        before = time.perf_counter()
        batch = crops.sample_batch(step)
        loading_s += time.perf_counter() - before
        learner.train_step(batch, step, 1e-4)
    total_s = time.perf_counter() - start
    print(f"A step takes {total_s / steps * 1e3:.0f} ms, of which loading is {loading_s / total_s:.1%}")


def main():
    pairs = load_full_tiles(make_parser(__doc__).parse_args().data)
    WORK.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=WORK) as name:
        costs = {}
        for count in (15, 150):
            data = link_pairs((pairs * count)[:count], Path(name, f"data-{count}"))
            command = "train", data, "--steps", 40, "-q", "--device", "cpu", "-o", Path(name, f"run-{count}")
            costs[f"{count * 2.25:.0f} Mpx of data"] = measure_process("-m", "roadextract", *command)
        print_costs(costs)
        time_steps(Path(name, "data-15"), Path(name, "tiles"))


if __name__ == "__main__":
    main()
