"""The manual's Python examples run, given an `image` and a `stack`."""

import re
from pathlib import Path

import numpy as np
import pytest
import tifffile

from tests.images import add_noise, create_scene

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = {
        "image": add_noise(create_scene(64, 64)),
        "stack": add_noise(np.stack([create_scene(64, 64)] * 5)),
    }
    tifffile.imwrite("stack.tif", inputs["stack"])
    namespace = dict(inputs)
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), namespace)
    for name in namespace.keys() & {"clean", "result"}:
        assert np.shape(namespace[name]) in [array.shape for array in inputs.values()]
