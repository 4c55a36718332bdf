import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from clinpred import datasets
from clinpred.errors import ClinpredError

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    ("name", "row_count", "outcome", "event_count"),
    [
        ("gbsg", 686, "status", 299),
        ("medpar", 1495, "died", 513),
        ("mgus2", 1384, "pstat", 115),
        ("nwtco", 4028, "rel", 571),
        ("rotterdam", 2982, "death", 1272),
    ],
)
def test_cohort_is_complete_and_documented(name, row_count, outcome, event_count):
    data = datasets.load(name)
    assert (len(data), data[outcome].sum()) == (row_count, event_count)
    assert data.isna().sum().sum() == (54 if name == "mgus2" else 0)
    dictionary = (ROOT / "data/README.md").read_text(encoding="utf-8")
    assert [column for column in data if f"`{column}`" not in dictionary] == []


def test_every_file_has_a_name():
    assert datasets.names() == sorted(path.stem for path in (ROOT / "data").glob("*.csv"))


def test_labels_keep_their_order_and_zeros():
    assert list(datasets.load("rotterdam")["size"].cat.categories) == ["<=20", "20-50", ">50"]
    assert datasets.load("medpar")["provnum"][0] == "030001"


def test_unknown_name_lists_the_cohorts():
    with pytest.raises(ClinpredError, match="'gusto' is not known.*'medpar'"):
        datasets.load("gusto")


def test_data_load_from_an_installed_package(tmp_path):
    shutil.copytree(ROOT / "clinpred", tmp_path / "clinpred")
    shutil.copytree(ROOT / "data", tmp_path / "clinpred/data")
    (tmp_path / "clinpred/data/gbsg.csv").write_text("installed\n1\n")
    code = "from clinpred import datasets; print(*datasets.load('gbsg'))"
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.strip() == "installed", process.stderr
