"""Serialises the rules of `styles.py` and the raster symbology as QGIS style files (QML)."""

from functools import cache
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from roadextract.io.checksums import append_xml_checksum, is_unmodified
from roadextract.io.output_names import ACCEPT, ADDED, CUT, STATUSES
from roadextract.outputs.styles import CASING, CLASS_RULES, CONFIDENCES, MASK_COLOUR, RULES, Rule

_SYMBOL_TYPES = {"nodes": "marker", "coverage": "fill"}
_NODES_MIN_SCALE = 15_000  # At smaller scales, the nodes would hide the roads.


@cache
def build_style(name: str) -> str:
    """Return the QML of the output layer `name`, or of the "mask" or "probability" raster."""
    root = Element("qgis", version="3.22.0", styleCategories="Symbology|Rendering")
    if name in _RASTERS:
        _RASTERS[name](root)
    else:
        _add_rules(root, RULES[name] + CLASS_RULES * (name == "roads"), _SYMBOL_TYPES.get(name, "line"))
    if name == "nodes":
        root.attrib.update(hasScaleBasedVisibilityFlag="1", minScale=str(_NODES_MIN_SCALE), maxScale="0")
    if name == "new":
        _add_review_form(root)
    return _serialise_document(root)


def build_update_style(field: str) -> str:
    """Return the QML of an updated map, in which `field` holds each row's change status."""
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    rules = [
        Rule("Unchanged", f"\"{field}\" NOT IN ('{CUT}', '{ADDED}')", "#d5dbe1", 0.4),
        Rule("Cut", f"\"{field}\" = '{CUT}'", "#ffe93b", 0.4),
        Rule("Added", f"\"{field}\" = '{ADDED}'", "#2bea5c", 0.9),
    ]
    _add_rules(root, rules, "line")
    return _serialise_document(root)


def _serialise_document(root: Element) -> str:
    indent(root)
    return append_xml_checksum("<!DOCTYPE qgis>\n" + tostring(root, "unicode") + "\n")


def _add_review_form(root: Element) -> None:
    """Make `status` a drop-down, and sort the attribute table by rank. New features default to accepted."""
    root.attrib["styleCategories"] += "|Fields|Forms|AttributeTable"
    field = SubElement(SubElement(root, "fieldConfiguration"), "field", name="status")
    config = SubElement(SubElement(field, "editWidget", type="ValueMap"), "config")
    choices = SubElement(SubElement(config, "Option", type="Map"), "Option", name="map", type="List")
    for status in STATUSES:
        choice = SubElement(choices, "Option", type="Map")
        SubElement(choice, "Option", name=status, value=status, type="QString")
    SubElement(SubElement(root, "defaults"), "default", field="status", expression=f"'{ACCEPT}'")
    SubElement(root, "attributetableconfig", sortExpression='"rank"', sortOrder="0")
    SubElement(root, "previewExpression").text = 'concat("rank", \' \', "kind", \': \', "status")'


def write_style(path: Path, name: str) -> None:
    path.write_bytes(build_style(name).encode())


def is_generated_style(path: Path) -> bool:
    """Whether `path` is a generated, unmodified QML file."""
    if path.suffix != ".qml":
        return False
    with path.open("rb") as file:
        return bool(is_unmodified(file))


def _add_mask(root: Element) -> None:
    """Add a paletted renderer. Values missing from the palette are transparent."""
    pipe = SubElement(root, "pipe")
    renderer = SubElement(pipe, "rasterrenderer", type="paletted", band="1", opacity="0.6")
    palette = SubElement(renderer, "colorPalette")
    SubElement(palette, "paletteEntry", value="1", color=MASK_COLOUR, alpha="255", label="Road")


def _add_probability(root: Element) -> None:
    """Add a ramp in the road confidence colours, which fades to transparent at low probability."""
    attributes = {"type": "singlebandpseudocolor", "classificationMin": "0", "classificationMax": "1"}
    renderer = SubElement(SubElement(root, "pipe"), "rasterrenderer", attributes, band="1", opacity="0.8")
    ramp = SubElement(SubElement(renderer, "rastershader"), "colorrampshader", colorRampType="INTERPOLATED")
    high, medium, low = CONFIDENCES.values()
    stops = (0, low, 0), (0.1, low, 0), (0.4, low, 255), (0.7, medium, 255), (1, high, 255)
    for value, colour, alpha in stops:
        SubElement(ramp, "item", value=str(value), label=str(value), color=colour, alpha=str(alpha))


_RASTERS = {"mask": _add_mask, "probability": _add_probability}


def _add_rules(root: Element, rules: list[Rule], symbol_type: str) -> None:
    renderer = SubElement(root, "renderer-v2", type="RuleRenderer", symbollevels="0")
    rule_list, symbols = SubElement(renderer, "rules", key="root"), SubElement(renderer, "symbols")
    for index, rule in enumerate(rules):
        name = str(index)
        SubElement(rule_list, "rule", key=f"rule{index}", symbol=name, label=rule.label, filter=rule.where)
        symbol = SubElement(symbols, "symbol", name=name, type=symbol_type, alpha="1", clip_to_extent="1")
        # Separate rendering passes keep one line's casing from covering another at a junction.
        for z_order, (qgis_class, properties) in enumerate(
            _list_symbol_layers(rule, symbol_type), 0 if rule.to_scale else 1
        ):
            layer = SubElement(symbol, "layer", {"class": qgis_class, "pass": str(z_order), "enabled": "1"})
            _add_options(layer, properties)
            if rule.to_scale:
                width = {"active": "true", "type": 3, "expression": 'coalesce("width_m", 0)'}
                data_defined = {"type": "collection", "properties": {"outlineWidth": width}}
                _add_options(SubElement(layer, "data_defined_properties"), data_defined)


def _add_options(parent: Element, options: dict[str, Any], **name: str) -> None:
    option_map = SubElement(parent, "Option", name, type="Map")
    for key, value in options.items():
        if isinstance(value, dict):
            _add_options(option_map, value, name=key)
        else:
            SubElement(option_map, "Option", name=key, value=str(value), type="QString")


def _list_symbol_layers(rule: Rule, symbol_type: str) -> list[tuple[str, dict[str, object]]]:
    """Return a symbol's layers, bottom first. Sizes are in millimetres unless a unit is set."""
    dash = "dash" if rule.dashed else "solid"
    if symbol_type == "marker":
        stroke = {"outline_color": CASING, "outline_width": 0.2}
        return [("SimpleMarker", {"name": "circle", "color": rule.colour, "size": rule.size_mm, **stroke})]
    if symbol_type == "fill":
        outline = {"outline_color": rule.colour, "outline_width": rule.size_mm, "outline_style": dash}
        return [("SimpleFill", {"style": "no", **outline})]
    if rule.to_scale:
        limits = f"3x:0,0,1,{rule.size_mm},0,0"
        band = {"line_color": rule.colour, "capstyle": "flat", "joinstyle": "round"}
        width = {"line_width_unit": "RenderMetersInMapUnits", "width_map_unit_scale": limits}
        return [("SimpleLine", {**band, **width})]
    caps = {"capstyle": "flat" if rule.dashed else "round", "joinstyle": "round"}
    return [
        ("SimpleLine", {"line_color": CASING, "line_width": round(rule.size_mm + 0.35, 2), **caps}),
        ("SimpleLine", {"line_color": rule.colour, "line_width": rule.size_mm, "line_style": dash, **caps}),
    ]
