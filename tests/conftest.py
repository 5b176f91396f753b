"""The fixtures that several test files use. Plain helpers are in the modules next to this one."""

import os
from pathlib import Path

import pytest

from tests.scenes import save_town, write_brightness_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_SMALL_BACKBONES = {
    "convnext": {"depths": (1, 1, 1, 1), "dims": (32, 64, 64, 64)},
    "swin": {"depths": (2, 2, 2, 2), "embed_dim": 16, "num_heads": (1, 2, 2, 4)},
    "resnet": {"layers": (1, 1, 1, 1), "channels": (16, 16, 32, 32)},
    "mobilenet": {},
    "vit": {"embed_dim": 16, "num_heads": 2, "img_size": 28},
}


_MARKERS_BY_PATH = {
    "qgis": ("qgis", "slow"),
    "training": ("slow",),
    "photos": ("slow",),
    "test_wheel.py": ("slow",),
}
_MARKERS_BY_SKIP_REASON = {"CUDA": "gpu", "real data": "real_data"}


def pytest_itemcollected(item):
    """Apply the markers of pyproject.toml, by the test's path and by the reasons of its `skipif` marks."""
    top_level_name = item.path.relative_to(Path(__file__).parent).parts[0]
    skip_reasons = " ".join(mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif"))
    for marker in _MARKERS_BY_PATH.get(top_level_name, ()):
        item.add_marker(marker)
    for keyword, marker in _MARKERS_BY_SKIP_REASON.items():
        if keyword in skip_reasons:
            item.add_marker(marker)


@pytest.fixture
def scene(tmp_path):
    """A drawn town of 400 m, as a GeoTIFF."""
    return save_town(tmp_path / "town.tif")


@pytest.fixture(scope="session")
def stub_model(tmp_path_factory):
    """The directory of a stub model that classifies bright pixels as road, independent of real weights."""
    return write_brightness_model(tmp_path_factory.mktemp("models") / "stand-in")


@pytest.fixture(scope="module")
def small_backbones():
    """Build every architecture on a narrow, shallow backbone: the same code, quickly, and no download."""
    import timm

    create = timm.create_model

    def create_small_backbone(name, pretrained=False, **options):
        assert name in timm.list_pretrained(name)
        (size,) = (size for family, size in _SMALL_BACKBONES.items() if name.startswith(family))
        return create(name, **options | size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", create_small_backbone)
        yield
