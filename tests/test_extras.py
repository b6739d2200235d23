"""Install hints agree with the extras that pyproject.toml declares."""

import sys
import tomllib
from pathlib import Path

import pytest

from fastdenoise.extras import format_install_hint

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RUNTIME_EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"bench", "dev", "test", "formats"})


def test_hint_installs_from_the_source_directory(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 14, 0))
    assert format_install_hint("torch", "cuda").startswith('run pip install ".[torch,cuda]"')


@pytest.mark.parametrize("extra", RUNTIME_EXTRAS)
def test_hint_explains_each_python_315_marker(extra, monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    has_marker = any("python_version < '3.15'" in line for line in PROJECT["optional-dependencies"][extra])
    assert ("no build for Python 3.15" in format_install_hint(extra)) == has_marker
