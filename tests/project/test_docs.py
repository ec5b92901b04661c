"""Every Python block of the manual, and every docstring example, runs."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib
import pytest

import gpuboost

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for module in pkgutil.walk_packages(gpuboost.__path__, "gpuboost.")
    if ".cuda" not in module.name  # these need CuPy, and have no examples
]


def python_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


@pytest.mark.parametrize("page", [page for page in PAGES if python_of(page)], ids=lambda page: page.name)
def test_snippets_run(page):
    Path("snippets.py").write_text(python_of(page), encoding="utf-8")
    runpy.run_path("snippets.py", run_name="__main__")


def test_docstring_examples_hold():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 20
    assert sum(result.failed for result in results) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_every_parameter():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    parameters = gpuboost.AdaBoostClassifier().get_params() | gpuboost.AdaBoostRegressor().get_params()
    assert [
        name for name in [*parameters, *gpuboost.__all__] if not re.search(rf"`(gpuboost.)?{name}", reference)
    ] == []
