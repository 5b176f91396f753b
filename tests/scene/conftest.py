import pytest

from tests.scenes import write_pixelwise_model


@pytest.fixture(scope="session")
def street_model(tmp_path_factory):
    """A stub model for `draw_bright_streets`, which classifies near-white stretched pixels as road."""
    return write_pixelwise_model(
        tmp_path_factory.mktemp("models") / "street_model", gain=60, bias=-51, tone="stretch"
    )
