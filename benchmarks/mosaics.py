"""Large rasters made of different real Massachusetts tiles, kept in benchmarks/work/."""

import sys
from contextlib import contextmanager
from itertools import cycle, product
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine
from measuring import WORK
from rasterio.enums import Resampling
from rasterio.features import rasterize
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

TILE_PX = 1500
TOWN_MPX = 200
CRS, TRANSFORM = "EPSG:26986", Affine(1, 0, 200_000, 0, -1, 920_000)
TILED = {"tiled": True, "compress": "deflate", "zlevel": 1}


def load_full_tiles(data):
    """Images and labels of the tiles with almost no white fill, which inference would skip."""
    pairs = []
    for image in sorted(data.glob("massachusetts/*/sat/*.tiff")):
        with rasterio.open(image) as file:
            if (file.read(out_shape=(3, 50, 50)).min(0) > 250).mean() < 0.02:
                pairs.append((image, image.parents[1] / "map" / f"{image.stem}.tif"))
    return pairs or sys.exit(f"There are no Massachusetts tiles in {data}.")


@contextmanager
def write_atomically(path):
    """Yield a temporary path, so that an interrupted run leaves no partial input."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.Env(GDAL_CACHEMAX=64 << 20):
        yield path.with_suffix(".part")
    path.with_suffix(".part").replace(path)


def make_mosaic(data, side, labels=False):
    """A tiled, deflated GeoTIFF of `side` x `side` tiles."""
    path, size = WORK / f"{'labels' if labels else 'imagery'}-{side}.tif", side * TILE_PX
    if not path.exists():
        profile = size, size, 1 if labels else 3, CRS, TRANSFORM, "uint8"
        with write_atomically(path) as part, rasterio.open(part, "w", "GTiff", *profile, **TILED) as out:
            for (row, column), pair in zip(
                product(range(0, size, TILE_PX), repeat=2), cycle(load_full_tiles(data))
            ):
                with rasterio.open(pair[labels]) as tile:
                    out.write(tile.read(), window=Window(column, row, TILE_PX, TILE_PX))
    return path


def make_town_mask(data):
    """Pardubice's map, drawn 7 m wide at 1 m and repeated."""
    path = WORK / "pardubice.tif"
    if not path.exists():
        import geopandas

        roads = geopandas.read_file(data / "pardubice" / "map.geojson")
        roads = roads.to_crs(roads.estimate_utm_crs())
        west, south, east, north = roads.total_bounds
        shape, side = (round(north - south), round(east - west)), round(1000 * TOWN_MPX**0.5)
        town = rasterize(
            roads.buffer(3.5).dropna(), shape, transform=Affine(1, 0, west, 0, -1, north), dtype="uint8"
        )
        profile = side, side, 1, CRS, TRANSFORM, "uint8"
        with write_atomically(path) as part, rasterio.open(part, "w", "GTiff", *profile, **TILED) as out:
            out.write(np.pad(town, [(0, side - length) for length in shape], "wrap"), 1)
    return path


def convert_mosaic(file, form):
    """Convert a mosaic to `striped`, in `degrees` or at `15cm`; or one `window` of it."""
    path = file.with_suffix(f".{form}.tif")
    if not path.exists():
        with write_atomically(path) as part, rasterio.open(file) as source:
            fine_px = round(source.width / 0.15)
            view, layout = {
                "striped": ({}, TILED | {"tiled": False}),
                "degrees": ({"crs": "EPSG:4326", "resampling": Resampling.cubic}, TILED),
                # As such photographs are delivered, but without overviews, to force a full read.
                "15cm": (
                    {"transform": TRANSFORM @ Affine.scale(0.15), "width": fine_px, "height": fine_px}
                    | {"resampling": Resampling.bilinear},
                    {"tiled": True, "compress": "jpeg", "photometric": "ycbcr"},
                ),
                "window": (
                    {"transform": TRANSFORM @ Affine.translation(900, 900), "width": 512, "height": 512},
                    TILED,
                ),
            }[form]
            with WarpedVRT(source, **view) as warped:
                rasterio.shutil.copy(warped, part, driver="GTiff", **layout)
    return path


def make_repeated_vrt(file, times):
    """A VRT of `times` x `times` copies of a mosaic."""
    with rasterio.open(file) as source:
        side = source.width
    rectangle = f'xSize="{side}" ySize="{side}"'
    bands = "".join(
        f'<VRTRasterBand dataType="Byte" band="{band}"><ColorInterp>{colour}</ColorInterp>'
        + "".join(
            f'<SimpleSource><SourceFilename relativeToVRT="1">{escape(file.name)}</SourceFilename>'
            f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {rectangle}/>'
            f'<DstRect xOff="{x * side}" yOff="{y * side}" {rectangle}/></SimpleSource>'
            for y, x in product(range(times), repeat=2)
        )
        + "</VRTRasterBand>"
        for band, colour in enumerate(("Red", "Green", "Blue"), 1)
    )
    path = file.with_suffix(f".x{times}.vrt")
    path.write_text(
        f'<VRTDataset rasterXSize="{side * times}" rasterYSize="{side * times}"><SRS>{CRS}</SRS>'
        f"<GeoTransform>{','.join(map(str, TRANSFORM.to_gdal()))}</GeoTransform>{bands}</VRTDataset>"
    )
    return path
