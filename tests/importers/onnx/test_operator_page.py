"""docs/operators.md says what the importers' tables say."""

import runpy

from tests.support.needs import CHECKOUT


def test_the_page_is_current():
    generator = runpy.run_path(str(CHECKOUT / "docs" / "generate_operators.py"))
    page = generator["PAGE"].read_text(encoding="utf-8")
    assert page == generator["page"](), "run python docs/generate_operators.py"
