"""What each `--overlap` costs, and whether the windows' seams show. Default settings otherwise.

    python benchmarks/overlap.py DATA

On training tiles of Massachusetts, cut so that three windows a side overlap by exactly that much. The scores
count the pixels within 16 of a seam, against the same pixels of one window that spans the full image.
"""

from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from measuring import make_parser, print_heading, print_row
from mosaics import load_full_tiles

from roadextract import predict

WINDOW_PX, BAND_PX, TILES = 512, 16, 12


def predict_corner(image, side_px, **options):
    """The mask of an image's corner, and how many roads end in each pixel. A seam would cut roads."""
    with rasterio.open(image) as file:
        left, top = file.transform.c, file.transform.f
    with TemporaryDirectory() as directory:
        bounds = left, top - side_px, left + side_px, top
        graph = predict(image, f"{directory}/r.gpkg", bounds=bounds, **options).graph
        x, y = graph.node_xy[graph.kind == "dead_end"].T
        ends = np.histogram2d(top - y, x - left, side_px, [(0, side_px)] * 2)[0].astype(np.uint8)
        with rasterio.open(f"{directory}/r.mask.tif") as file:
            return file.read(1) == 1, ends


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def main():
    pairs = [
        pair for pair in load_full_tiles(make_parser(__doc__).parse_args().data) if "train" in pair[0].parts
    ]
    pairs = pairs[:: max(1, len(pairs) // TILES)][:TILES]
    print_heading("Overlap", "Windows", "IoU at seams", "With no seam", "Dead ends at seams", "With no seam")
    for overlap_px in (20, 32, 64, 128):
        stride_px = WINDOW_PX - overlap_px
        side_px = WINDOW_PX + 2 * stride_px
        from_seam = np.abs(np.arange(side_px)[:, None] - np.array([1, 2]) * stride_px - overlap_px / 2).min(1)
        seam = np.minimum.outer(from_seam, from_seam) < BAND_PX
        tiled, full, truth = [], [], []
        for image, labels in pairs:
            tiled.append(predict_corner(image, side_px, overlap_px=overlap_px))
            full.append(predict_corner(image, side_px, window_px=3 * WINDOW_PX))
            with rasterio.open(labels) as file:
                truth.append(file.read(1)[:side_px, :side_px] > 0)
        both, truth = np.array([tiled, full])[..., seam], np.array(truth)[:, seam]
        print_row(
            str(overlap_px),
            f"{(WINDOW_PX / stride_px) ** 2:.2f}x",
            *(f"{compute_iou(masks > 0, truth):.4f}" for masks in both[:, :, 0]),
            *(str(ends.sum()) for ends in both[:, :, 1]),
        )


if __name__ == "__main__":
    main()
