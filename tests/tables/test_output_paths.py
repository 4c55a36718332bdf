import os
import stat

import pandas as pd
import pytest

import clinpred as cp
from clinpred.cli import main
from clinpred.tables import write_csv

FRAME = pd.DataFrame({"unit": ["A", "B", "C"], "o": [12, 20, 31], "e": [15, 20, 25]})


@pytest.fixture(scope="module")
def writers():
    model = cp.ClinicalModel("status ~ age", cp.datasets.load("gbsg")).fit()
    review = cp.oe_from_counts(FRAME, observed="o", expected="e", by="unit")
    return {
        "save.json": model.save,
        "calculator.html": model.calculator,
        "report.html": review.report,
        "table.csv": lambda path: write_csv(FRAME, path),
    }


def create_device(path):
    try:
        os.mknod(path, stat.S_IFCHR | 0o666, os.makedev(0, 0))
    except PermissionError:
        pytest.skip("Creating a device node requires privileges.")


def create_fifo_link(path):
    os.mkfifo(path.with_name("fifo"))
    path.symlink_to("fifo")


TARGETS = {
    "fifo": (lambda path: os.mkfifo(path), "not a regular file"),
    "fifo_link": (create_fifo_link, "not a regular file"),
    "device": (create_device, "not a regular file"),
    "directory": (lambda path: path.mkdir(), "names a directory"),
    "read_only": (lambda path: path.touch(0o444), "is read-only"),
    "link_loop": (lambda path: path.symlink_to(path.name), "symbolic links"),
}


@pytest.mark.parametrize("target", TARGETS)
def test_every_writer_rejects_a_special_target(tmp_path, writers, target):
    create_target, reason = TARGETS[target]
    for name, write in writers.items():
        (directory := tmp_path / name).mkdir()
        create_target(path := directory / name)
        before = path.lstat()
        with pytest.raises(cp.ClinpredError, match=f"Cannot write.*{reason}"):
            write(path)
        assert path.lstat()[:2] == before[:2]  # mode and inode


@pytest.mark.parametrize("target", TARGETS)
def test_command_line_rejects_a_special_target(tmp_path, capsys, target):
    create_target, reason = TARGETS[target]
    create_target(path := tmp_path / "out.csv")
    source = write_csv(FRAME, tmp_path / "in.csv")
    assert main(["oe", str(source), "--observed", "o", "--expected", "e", "--csv", str(path)]) == 1
    assert reason in capsys.readouterr().err


def test_read_only_directory_and_trailing_slash_are_rejected(tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    with pytest.raises(cp.ClinpredError, match="directory is read-only"):
        write_csv(FRAME, tmp_path / "locked/a.csv")
    with pytest.raises(cp.ClinpredError, match="names a directory"):
        write_csv(FRAME, f"{tmp_path}/new/")


def test_link_and_mode_survive_a_write(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (target := tmp_path / "target.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to(target)
    assert write_csv(FRAME, "~/link.csv").is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    pd.testing.assert_frame_equal(cp.read_table(target), FRAME)


@pytest.mark.parametrize(
    "data", [[], [1, 2], [[1, 2]], [FRAME], {}, None, "a.csv", {"x": [[1], [2]]}, [{"x": {}}]]
)
def test_write_csv_rejects_what_is_not_a_table(tmp_path, data):
    with pytest.raises(cp.ClinpredError, match="frame|column 'x'"):
        write_csv(data, tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
