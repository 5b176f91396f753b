"""The public functions declare explicit keywords, and match the commands."""

import inspect
import math
import re

import click
import pytest

import roadextract
from roadextract.cli import main
from roadextract.errors import option_to_keyword

FUNCTIONS = [name for name in roadextract.__all__ if name.islower()]
COMMANDS = [name for name in main.commands if name != "qgis-plugin"]


def test_every_command_has_public_function():
    assert {*COMMANDS, "load_model", "predict_photo", "RoadNetwork", "VectorSource"} <= set(dir(roadextract))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_keyword_is_explicit_typed_and_documented(name):
    function = getattr(roadextract, name)
    for keyword, parameter in inspect.signature(function).parameters.items():
        assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        assert parameter.annotation is not parameter.empty
        assert re.search(rf"^ +(\w+, )*{keyword}(, \w+)*: ", function.__doc__, re.MULTILINE), keyword


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_maps_to_function_keyword(name):
    keywords = inspect.signature(getattr(roadextract, name)).parameters
    for option in main.commands[name].params:
        if isinstance(option, click.Option) and option.name not in ("verbose", "quiet", "as_json"):
            keyword, _, value = option_to_keyword(option.opts[0]).partition("=")
            assert keyword in keywords, f"Add {option.opts[0]} to the function, or to errors.py."
            assert (value == "True") == option.is_flag, f"Add {option.opts[0]} to the switches in errors.py."


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *(("block_windows", value) for value in (-1, 0, 2.5, 10**30)),
        ("engine", "onnx"),
        ("nodata", 300),
        ("resolution_m", 1e9),
        *(("window_px", value) for value in (0, -64, 100, 8192, 512.0)),
        *(("overlap_px", value) for value in (-1, 385, 0.5)),
        *(("workers", value) for value in (0, -2, 1.5)),
        *(("threshold", value) for value in (0, 1.5, math.nan)),
        *(("max_gap_m", value) for value in (-1, math.inf, math.nan)),
        *(("resolution_m", value) for value in (0, -1, math.inf, math.nan)),
        *(("gsd_m", value) for value in (0, -1, math.inf, math.nan)),
        *(("bands", value) for value in ((0, 1, 2), (1, 2, 4), (1, 2), (1.5,), ())),
        *(("bounds", value) for value in ((3, 2, 1, 4), (0, 0, math.nan, 1), (1, 2, 3))),
        *(("bbox", value) for value in ((0, 0, 1, 91), (0, 0, math.nan, 1), (1, 2, 3))),
    ],
)
def test_out_of_range_keyword_is_reported_with_its_value(scene, stub_model, keyword, value):
    with pytest.raises(roadextract.RoadExtractError) as exc_info:
        roadextract.predict(scene, model=stub_model, **{keyword: value})
    assert keyword in str(exc_info.value)
    assert f"not {value!r}" in str(exc_info.value)
