import json

import geopandas as gpd
import numpy as np
import pyproj
import pytest
import shapely
from rasterio.crs import CRS

from roadextract.errors import RoadExtractError
from roadextract.io.vectors import VectorSource, read_geometries
from tests.drawn_maps import save_run
from tests.support import run_failing_command

UTM = pyproj.CRS.from_epsg(32633)
MAIN = shapely.LineString([(500000, 5000000), (500100, 5000000)])
SIDE = shapely.LineString([(500100, 5000000), (500100, 5000050)])
PARK = shapely.box(500000, 5000000, 500010, 5000010)


def save_layer(path, geometries=(MAIN, SIDE), to=UTM, **options):
    kinds = ["main", "side"][: len(geometries)]
    gpd.GeoDataFrame({"kind": kinds}, geometry=list(geometries), crs=UTM).to_crs(to).to_file(path, **options)
    return path


def save_csv(tmp_path, *wkt):
    path = tmp_path / "shapes.csv"
    path.write_text("id,WKT\n" + "".join(f'{i},"{text}"\n' for i, text in enumerate(wkt)))
    return path


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp", "fgb", "gml"])
@pytest.mark.parametrize("epsg", [4326, 3857, 3035])  # EPSG:3035 has northing first.
def test_any_format_and_crs_is_reprojected_and_filtered(tmp_path, suffix, epsg):
    path = save_layer(tmp_path / f"map.{suffix}", to=epsg)
    assert len(read_geometries(path, UTM)) == 2
    (line,) = read_geometries(VectorSource(path, where="kind = 'side'"), CRS.from_epsg(32633))
    assert line.equals_exact(SIDE, 0.01)


def test_complex_geometries_become_2d_single_parts(tmp_path, caplog):
    path = save_csv(
        tmp_path,
        "MULTILINESTRING ZM ((0 0 5 1, 3 4 9 2), (0 0 1 1, 0 2 1 1))",
        "CIRCULARSTRING (0 0, 10 10, 20 0)",
        "GEOMETRYCOLLECTION (GEOMETRYCOLLECTION (MULTILINESTRING ((0 0, 7 0))), POINT (1 1))",
        "",
        "LINESTRING EMPTY",
        "LINESTRING (1 1)",
        "LINESTRING (1 1, 1 1)",
        "POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))",
    )
    lines = read_geometries(path, None, "lines")
    assert shapely.length(lines) == pytest.approx([5, 2, 10 * np.pi, 7], rel=1e-3)
    assert "Not read as roads: 4 features" in caplog.text
    assert not shapely.has_z(lines).any()
    assert shapely.area(read_geometries(path, None, "areas")).tolist() == [1, 1]


def test_polygon_edges_are_densified_before_reprojection(tmp_path):
    path = tmp_path / "county.geojson"
    gpd.GeoSeries([shapely.box(14, 45, 16, 46)], crs=4326).to_file(path)
    (county,) = read_geometries(path, UTM)
    point_on_parallel = shapely.Point(
        pyproj.Transformer.from_crs(4326, UTM, always_xy=True).transform(15, 45)
    )
    assert county.boundary.distance(point_on_parallel) < 0.1


@pytest.mark.parametrize("text", ["", '{"type": "FeatureCollection", "features": []}'])
def test_file_without_features_is_empty(tmp_path, text):
    (tmp_path / "none.geojson").write_text(text)
    assert len(read_geometries(tmp_path / "none.geojson", UTM, "lines")) == 0


def test_layer_is_selected_by_name_or_geometry_kind(tmp_path):
    path = save_layer(tmp_path / "map.gpkg", layer="streets")
    save_layer(path, [PARK], layer="parks")
    assert len(read_geometries(path, UTM, "lines")) == 2
    assert read_geometries(path, UTM, "areas")[0].equals(PARK)
    save_layer(path, [SIDE], layer="roads")
    with pytest.raises(RoadExtractError, match="streets, roads with `truth=VectorSource"):
        read_geometries(VectorSource(path, option="--truth"), UTM, "lines")
    with pytest.raises(RoadExtractError, match=r"no layer 'rivers'.*streets"):
        read_geometries(VectorSource(path, "rivers"), UTM)
    assert len(read_geometries(VectorSource(path, "Streets"), UTM)) == 2
    save_layer(
        path, [shapely.Point(0, 0)], layer="nodes"
    )  # The file now has the layers of a generated network.
    assert read_geometries(path, UTM).tolist() == [SIDE]


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "shp"])
@pytest.mark.parametrize("where", ["class = 1", "kind = = 'main'", "20", "1-20"])
def test_invalid_filter_error_lists_fields(tmp_path, suffix, where):
    with pytest.raises(RoadExtractError, match="fields are: kind"):
        read_geometries(VectorSource(save_layer(tmp_path / f"map.{suffix}"), where=where), UTM)


def test_errors_name_file_and_cause(tmp_path):
    (tmp_path / "metres.geojson").write_text(json.dumps(shapely.geometry.mapping(MAIN)))
    (tmp_path / "notes.gpkg").write_text("not a map")
    (tmp_path / "cut.osm").write_text('<osm version="0.6"><no')
    for path, cause in [
        (tmp_path / "cut.osm", "Cannot read"),
        (save_csv(tmp_path, MAIN.wkt), "has no CRS"),
        (tmp_path / "metres.geojson", "no longitude"),
        (tmp_path / "notes.gpkg", "Cannot read"),
        (tmp_path / "absent.shp", "No such file"),
        (save_layer(tmp_path / "parks.gpkg", [PARK]), "Polygons where lines"),
    ]:
        with pytest.raises(RoadExtractError, match=cause) as raised:
            read_geometries(path, UTM, "lines")
        assert path.name in str(raised.value)
        assert "\n" not in str(raised.value)


def test_qgis_data_source_error_names_layer_option(tmp_path):
    path = save_run(tmp_path / "map.gpkg", [[(0, 50), (400, 50)]])
    error = run_failing_command("compare", path, f"{path}|layername=roads", "-o", tmp_path / "diff.gpkg")
    assert "give the layer with --map-layer" in error
