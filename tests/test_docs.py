"""The manual's examples run, and its relative links resolve."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

from clinpred.cli import main
from tests import examples

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONTRIBUTING_PAGE = ROOT / "docs/contributing.md"
CODE_FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
run_source = examples.run_source


def extract_code_blocks(page, language):
    """Return the code blocks, padded so that a traceback gives the line number in `page`."""
    text = page.read_text(encoding="utf-8")
    matches = (match for match in CODE_FENCE.finditer(text) if match[1] == language)
    return ["\n" * text.count("\n", 0, match.start(2)) + match[2] for match in matches]


def extract_prose(page):
    return CODE_FENCE.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", extract_prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != CONTRIBUTING_PAGE and extract_code_blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_python_blocks_run(page, run_source):
    for block in extract_code_blocks(page, "python"):
        run_source(block, page)


def test_contributing_examples_extend_a_copy_of_the_package(tmp_path):
    """A block that starts with a comment naming a source file is appended to that file."""
    shutil.copytree(ROOT / "clinpred", tmp_path / "clinpred")
    shutil.copytree(ROOT / "data", tmp_path / "clinpred/data")
    for block in extract_code_blocks(CONTRIBUTING_PAGE, "python"):
        match = re.match(r"\s*# (clinpred/\S+\.py)", block)
        with (tmp_path / (match[1] if match else "usage.py")).open("a", encoding="utf-8") as file:
            file.write(block)
    command = [sys.executable, "-W", "error", "usage.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "calculator.html").exists()


@pytest.mark.parametrize("name", ["command-line.md", "board-paper.md"])
def test_shell_commands_run(name, run_source, capsys):
    page = ROOT / "docs" / name
    run_source(extract_code_blocks(page, "python")[0], page)
    lines = "".join(extract_code_blocks(page, "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line) for line in lines if line]
    assert {"oe", "cusum", "drift", "run"} <= {arguments[1] for arguments in commands}
    for arguments in commands:
        assert main(arguments[1:]) == 0, capsys.readouterr().err


def test_equivalents_of_r_calls_run(run_source):
    page = ROOT / "docs/coming-from-r.md"
    run_source(extract_code_blocks(page, "python")[0], page)
    cells = re.findall(r"(?m)^\| `[^|]*\|([^|]*)\|", extract_prose(page))
    calls = [call for cell in cells for call in re.findall("`(.*?)`", cell)]
    assert len(calls) > 40
    for call in calls:
        run_source(call, page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken_links = []
    prose = re.sub("`[^`\n]*`", "", extract_prose(page))
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", prose):
        if not re.match("[a-z]+:", link):
            filename, _, anchor = unquote(link).partition("#")
            target = page.parent / filename if filename else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(link)
    assert not broken_links
