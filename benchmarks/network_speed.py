"""One 512 px window of each architecture in ONNX Runtime.

python benchmarks/network_speed.py
"""

import os
import statistics
import timeit
from functools import partial

import numpy as np
from measuring import WORK, print_heading, print_row

from roadextract import load_model
from roadextract.inference.engines import OnnxEngine
from roadextract.model.card import Card
from roadextract.model.export import Exporter
from roadextract.nets.registry import build_network


def main():
    if not (WORK / "dswfnet").exists():
        network = build_network("dswfnet")
        Exporter(network).write_model(network.state_dict(), Card("dswfnet"), WORK / "dswfnet")
    window = np.random.default_rng(0).integers(0, 256, (1, 512, 512, 3), np.uint8)
    print_heading("Threads", "`dswfnet`", "`default --float32`", "`default`, in int8")
    for threads in (1, os.cpu_count()):
        cells = []
        for name, int8, repeats in (
            (WORK / "dswfnet", False, 3),
            ("default", False, 30),
            ("default", True, 30),
        ):
            run = partial(OnnxEngine(load_model(name), threads, int8=int8), window)
            cells.append(f"{1e3 * statistics.median(timeit.repeat(run, number=1, repeat=repeats)):.0f} ms")
        print_row(str(threads), *cells)


if __name__ == "__main__":
    main()
