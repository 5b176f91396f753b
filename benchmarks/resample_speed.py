"""Resampling one window from a scene in degrees: `Regrid` against GDAL's warper. One thread.

python benchmarks/resample_speed.py
"""

import timeit

import cv2
import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.warp import Resampling, reproject

from roadextract.geo.grid import Grid
from roadextract.geo.regrid import Regrid

SOURCE = Grid(CRS.from_epsg(4326), Affine(7e-6, 0, -71, 0, -7e-6, 42), 900, 700)
TARGET = Grid(SOURCE.crs, Affine(1.2e-5, 0, -71, 0, -9e-6, 42), 512, 512)


def main():
    cv2.setNumThreads(1)
    pixels = np.random.default_rng(0).integers(0, 256, (*SOURCE.box.shape, 3), np.uint8)
    planes, result = pixels.transpose(2, 0, 1).copy(), np.empty((3, 512, 512), np.uint8)
    coordinates = {"src_transform": SOURCE.transform, "dst_transform": TARGET.transform}

    def run_regrid():
        regrid = Regrid(SOURCE, TARGET, TARGET.box)
        regrid.resample_pixels(pixels[regrid.source_box.get_slices(SOURCE.box)], cv2.INTER_CUBIC)

    def run_gdal(kind):
        return lambda: reproject(
            planes, result, src_crs=SOURCE.crs, dst_crs=SOURCE.crs, resampling=kind, **coordinates
        )

    for name, run in {
        "OpenCV, cubic": run_regrid,
        "GDAL, cubic": run_gdal(Resampling.cubic),
        "GDAL, bilinear": run_gdal(Resampling.bilinear),
    }.items():
        print(f"{name:16}{1e3 * np.median(timeit.repeat(run, number=1, repeat=21)):7.1f} ms")


if __name__ == "__main__":
    main()
