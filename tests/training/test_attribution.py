"""Licence and credit text in model cards."""

import json

from tests.runs import TINY, make_training_job
from tests.support import run_command

LICENCE = "CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/); contact maps@example.org; see "


def test_card_keeps_licence_text_and_strips_url_credentials(data, recipe, tmp_path):
    text = f"{LICENCE}https://user:S3CRET@host.test/a/terms?token=S3CRET, section 2."
    recipe.write_text(f"{TINY}terms = '{text}'\n[[source]]\nfolder = 'data'\ncredit = '{text}'")
    run_command(
        *make_training_job(data.parent, recipe), "--init", "random", "--steps", 1, "-o", tmp_path / "run"
    )
    card = json.loads((tmp_path / "run/model/card.json").read_text(encoding="utf-8"))
    expected = f"{LICENCE}https://host.test/a/terms, section 2."
    assert card["terms"] == card["data"][-1]["credit"] == expected
    assert expected in (tmp_path / "run/recipe.toml").read_text()
