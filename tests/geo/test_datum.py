"""Transformations between datums for which PROJ has no direct operation at the point."""

import pyproj
import pytest

from roadextract.geo.datum import DatumTransformer


def project_point(epsg, lon_lat):
    return pyproj.Transformer.from_crs(4326, epsg, always_xy=True).transform(*lon_lat)


@pytest.mark.parametrize(
    ("source", "target", "lon_lat"), [(20255, 7855, (145, -37.8)), (23034, 25834, (19, 47.5))]
)
def test_ballpark_operation_is_replaced(source, target, lon_lat):
    actual = DatumTransformer(f"EPSG:{source}", f"EPSG:{target}").transform(*project_point(source, lon_lat))
    assert actual == pytest.approx(project_point(target, lon_lat), abs=0.05)


def test_direct_operation_is_preferred():
    # GDA94 and GDA2020 are 1.5 m apart, and both are defined as equal to WGS 84.
    expected = pyproj.Transformer.from_crs(28355, 7855).transform(324000, 5814000)
    assert DatumTransformer("EPSG:28355", "EPSG:7855").transform(324000, 5814000) == expected
