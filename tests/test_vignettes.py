"""Each vignette runs, and the assertions in its last cell hold.

The site build executes the same cells, so CI skips this module.
"""

import re
from pathlib import Path

import pytest

from tests import examples

VIGNETTE_PATHS = sorted((Path(__file__).parent.parent / "vignettes").glob("*.py"))
run_source = examples.run_source


@pytest.mark.parametrize("path", VIGNETTE_PATHS, ids=lambda path: path.stem)
def test_vignette_runs_and_its_assertions_hold(path, run_source):
    source = path.read_text(encoding="utf-8")
    assert "\nassert " in source.rpartition("# %%")[2]
    run_source(source, path)
    for filename in re.findall(r'href="(\w+\.html)"', source):
        assert Path(filename).exists()
