"""Whether roads of higher confidence are more often correct: centreline precision on the validation tiles.

python benchmarks/confidence.py DATA
"""

from itertools import pairwise

import numpy as np
from measuring import make_parser

import roadextract
from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.labels.layouts import find_samples
from roadextract.labels.truth import open_truth
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene
from roadextract.training.recipe import load_recipe

EDGES = (0, 0.6, 0.8, 0.9, 1)


def count_by_confidence(sample, gsd_m):
    graph = roadextract.predict(sample.image, gsd_m=gsd_m).graph
    grid = plan_scene([sample.image], SceneOptions(gsd_m=gsd_m), 1.0).output_grid
    with open_truth(sample, grid) as truth:
        road = truth.read_box(grid, grid.box) == MAX_PROBABILITY_U8
    rank = np.digitize(graph.confidence, EDGES[1:-1])
    return [CentrelineCounts.from_mask(road, graph.lines[rank == at], grid) for at in range(len(EDGES) - 1)]


def print_row(name, tiles):
    pooled = (sum(column, CentrelineCounts()) for column in zip(*tiles, strict=True))
    print(f"| {name} | {' | '.join(f'{c.precision:.2f} ({c.proposal_m / 1e3:.0f} km)' for c in pooled)} |")


def main():
    data = make_parser(__doc__).parse_args().data
    titles = [f"{low} to {high}" for low, high in pairwise(EDGES)]
    print(f"| Confidence | {' | '.join(titles)} |\n{'|---' * len(EDGES)}|")
    root, *others = (
        [count_by_confidence(sample, source.gsd_m) for sample in find_samples(data / source.folder, "valid")]
        for source in load_recipe("default").source
        if source.labelled
    )
    print_row("Massachusetts", root)
    print_row("The other sources", [tile for tiles in others for tile in tiles])


if __name__ == "__main__":
    main()
