"""The rules that a data set declares for its fields: domains, unique indexes and split policies."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pyogrio
from pyogrio.errors import DataLayerError

from roadextract.io.features import Features
from roadextract.io.names import is_local_file


class Constraint(NamedTuple):
    """A coded value or a range of a domain, as a row of a GeoPackage's `gpkg_data_column_constraints`."""

    constraint_name: str
    constraint_type: str
    value: str | None = None
    description: str | None = None
    min: float | None = None
    max: float | None = None
    min_is_inclusive: bool | None = None
    max_is_inclusive: bool | None = None


class FieldRules(NamedTuple):
    domains: dict[str, list[Constraint]]
    """The domain of each field that has one."""
    split_policies: dict[str, str]
    """By field: `Duplicate`, `GeometryRatio`, `DefaultValue` or `UnsetField`, as QGIS names them."""
    unique_fields: set[str]
    is_view: bool
    """Whether the layer is an SQL view, which is read-only."""


def get_field_property(field: Any, name: str) -> str:
    """Return GDAL's `width`, `default`, `unique` or `domain_name` of an Arrow field, or an empty string."""
    return (field.metadata or {}).get(f"GDAL:OGR:{name}".encode(), b"").decode()


def read_field_rules(file: str, features: Features) -> FieldRules:
    """Read the rules of the layer `features` of `file`.

    A geodatabase stores split policies in its domains. Other formats have them only in a QGIS style.
    """
    constraints: list[Constraint] = []
    domain_policies, styles, is_view = {}, [], False
    unique_fields = {field.name for field in features.fields.schema if get_field_property(field, "unique")}
    if features.info["driver"] == "GPKG":
        layer = "'{}'".format(features.name.replace("'", "''"))
        sql = f"SELECT {', '.join(Constraint._fields)} FROM gpkg_data_column_constraints"
        constraints = [Constraint(*row) for row in _read_rows(file, sql=sql)]
        sql = f"SELECT styleQML FROM layer_styles WHERE useAsDefault AND f_table_name = {layer}"
        styles = [style for (style,) in _read_rows(file, sql=sql) if style]
        # A distinct value in the last column satisfies a composite index.
        sql = f"""SELECT part.name, max(part.seqno) FROM pragma_index_list({layer}) AS list,
            pragma_index_info(list.name) AS part WHERE list."unique" GROUP BY list.name"""
        unique_fields |= {name for name, _ in _read_rows(file, sql=sql)}
        is_view = _read_rows(file, sql=f"SELECT type FROM sqlite_master WHERE name = {layer}") == [("view",)]
    elif features.info["driver"] == "OpenFileGDB":
        for (xml,) in _read_rows(file, layer="GDB_Items", columns=["Definition"], LIST_ALL_TABLES="YES"):
            if xml and (name := (item := ElementTree.fromstring(xml)).findtext("DomainName")):
                constraints += _parse_geodatabase_domain(name, item)
                domain_policies[name] = item.findtext("SplitPolicy", "").removeprefix("esriSPT")
    if is_local_file(sidecar := Path(file).with_suffix(".qml")):
        styles.insert(0, sidecar.read_bytes())

    rules = FieldRules({}, {}, unique_fields, is_view)
    for field in features.fields.schema:
        name = get_field_property(field, "domain_name")
        if domain := [each for each in constraints if each.constraint_name == name]:
            rules.domains[field.name] = domain
        rules.split_policies[field.name] = domain_policies.get(name, "")
    for style in styles:
        with suppress(ElementTree.ParseError):  # QGIS ignores a malformed style too.
            for policy in ElementTree.fromstring(style).iterfind("splitPolicies/policy"):
                rules.split_policies[policy.get("field", "")] = policy.get("policy", "")
    return rules


def _read_rows(file: str, **options: Any) -> list[tuple[Any, ...]]:
    """Return the rows of an optional system table."""
    try:
        columns = pyogrio.raw.read(file, read_geometry=False, **options)[3]
    except DataLayerError:
        return []
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _parse_geodatabase_domain(name: str, item: ElementTree.Element) -> list[Constraint]:
    with suppress(ValueError):  # Only a numeric range has these elements as numbers.
        minimum, maximum = (float(item.findtext(tag, "")) for tag in ("MinValue", "MaxValue"))
        return [Constraint(name, "range", None, item.findtext("Description"), minimum, maximum, True, True)]
    codes = item.iterfind("CodedValues/CodedValue")
    return [Constraint(name, "enum", code.findtext("Code"), code.findtext("Name")) for code in codes]
