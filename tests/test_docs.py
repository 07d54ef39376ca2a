import importlib
import re

import pytest

from monai_surfreg.__main__ import list_options
from monai_surfreg.launch.options import OPTIONS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "tutorials/README.md", *sorted(ROOT.glob("docs/*.md"))]
MONAI_OPTIONS = (
    "net_id meta_file ckpt_file filepath bundle_root use_trace input_shape converter_kwargs nnodes standalone"
)
EXAMPLES = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs_and_its_assertions_hold(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "assert " in code
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_options_and_links_exist(page):
    text = page.read_text()
    assert set(re.findall(r"--([a-z_]+)[ `]", text)) <= {
        *OPTIONS,
        "config_file",
        "help",
        "only",
        *MONAI_OPTIONS.split(),
    }
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))


def test_the_list_of_options_is_current():
    assert f"{list_options('symtrans')}\n\n{list_options('sit')}" in (ROOT / "docs/options.md").read_text()


def test_the_python_page_names_what_exists():
    for modules, names in re.findall(r"^\| (`.*?) \| (`.*) \|$", (ROOT / "docs/python.md").read_text(), re.MULTILINE):
        paths = [f"monai_surfreg.{name}".removesuffix(".monai_surfreg") for name in re.findall(r"`(\w+)`", modules)]
        known = {name for path in paths for name in dir(importlib.import_module(path))}
        assert set(re.findall(r"`(\w+)`", names)) <= known
