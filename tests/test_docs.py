"""Every example in the manual and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import pytest

import jaxreg

ROOT = Path(__file__).parent.parent


@pytest.mark.filterwarnings("ignore::jaxreg.FitWarning")
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_page(page):
    text = page.read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)), {})
    for link in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / link).exists(), link


def test_docstrings():
    names = [each.name for each in pkgutil.walk_packages(jaxreg.__path__, "jaxreg.") if "__main__" not in each.name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(each.attempted for each in results) > 10
    assert not any(each.failed for each in results)
