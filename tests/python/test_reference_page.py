import re

import pytest
import surgeon_reference
from support import ROOT


def test_reference_page_is_current():
    assert surgeon_reference.PAGE.read_text() == surgeon_reference.reference(), (
        "run ./dev run python scripts/surgeon_reference.py"
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
