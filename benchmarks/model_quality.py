"""The included models' scores on the validation tiles, and their false positives on railways and water.

python benchmarks/model_quality.py DATA --models default accurate
"""

import geopandas
import numpy as np
import pandas
import shapely
from measuring import make_parser

import roadextract

GSD_BY_SOURCE = {"vegas": 0.6, "shanghai": 0.6, "japan": 0.4, "dubai": 1.0}
SOURCES = ("pardubice", "chateaugiron", "molndal", "massachusetts", "spacenet", *GSD_BY_SOURCE)
# A line this near a railway lies on it, unless a mapped road is as near, as at a crossing or on a bridge.
NEAR_M = 5


def measure_false_roads(town, model):
    """The length predicted on a town's validation tiles, and its parts on railways and on open water."""
    predicted = pandas.concat(
        roadextract.predict(tile, model=model).roads for tile in town.glob("valid/images/*")
    )
    crs = predicted.estimate_utm_crs()
    lines = predicted.to_crs(crs).union_all()
    unmapped = lines - geopandas.read_file(town / "map.geojson").to_crs(crs).buffer(NEAR_M).union_all()
    others = geopandas.read_file(town / "not-roads.geojson").to_crs(crs)
    railway = others[others.kind == "railway"].buffer(NEAR_M).union_all()
    # The mapped shore is a few metres out, and a towpath lies right on it.
    water = others[others.kind == "water"].make_valid().union_all().buffer(-NEAR_M)
    return shapely.length([lines, unmapped & railway, unmapped & water])


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["default", "accurate"])
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    arguments = parser.parse_args()
    print("| Model | Source | Road IoU | Centreline F1 | APLS |\n|---|---|---|---|---|")
    for model in arguments.models:
        for source in arguments.sources:
            scores = roadextract.evaluate(
                arguments.data / source, model=model, gsd_m=GSD_BY_SOURCE.get(source)
            )
            cells = (f"{scores.summary()[key]:.3f}" for key in ("iou", "centreline_f1", "apls"))
            print(f"| {model} | {source} | {' | '.join(cells)} |", flush=True)
        if "pardubice" in arguments.sources:
            total, railway, water = np.round(measure_false_roads(arguments.data / "pardubice", model))
            print(f"{model} draws {total:,.0f} m in Pardubice:", end=" ")
            print(f"{railway / total:.1%} of it on railways, and {water:.0f} m on water")


if __name__ == "__main__":
    main()
