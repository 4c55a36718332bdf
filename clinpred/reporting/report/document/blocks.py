"""A report as plain data (sections of text, tables and figures), rendered to one HTML file."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from clinpred.options import check_text
from clinpred.reporting.pages import write_page
from clinpred.reporting.report.document.panels import Panels
from clinpred.tables.output_files import PathLike

PHONE_WIDTH = 42
"""The number of characters in a table row on a phone."""


class Text(NamedTuple):
    """A paragraph. The kind ``code`` preserves whitespace."""

    content: str
    kind: Literal["plain", "note", "caution", "heading", "code"] = "plain"


class Bullets(NamedTuple):
    """A list of sentences."""

    content: Sequence[str]
    kind: str = "bullets"


class Facts(NamedTuple):
    """A definition list of (term, text) pairs."""

    content: Sequence[tuple[str, str]]
    kind: str = "facts"


class SvgFigure(NamedTuple):
    """A figure, ``width`` inches wide. ``svg`` is the only markup that a page does not escape.

    ``key`` pairs each short label in the figure with its meaning.
    """

    svg: str
    caption: str
    width: float
    key: Sequence[tuple[str, str]] = ()


class Figures(NamedTuple):
    """Figures that are placed side by side if the page is wide enough."""

    content: Sequence[SvgFigure]
    kind: str = "figures"


class Cell(NamedTuple):
    """A table cell, with a ``detail`` such as an interval in smaller type.

    In the first column, the tones ``own`` and ``total`` style the whole row.
    """

    text: str
    detail: str = ""
    tone: Literal["", "caution", "high", "low", "quiet", "own", "total", "strip"] = ""


type Row = Sequence[str | Cell]


class Table(NamedTuple):
    """A table whose ``content`` is its rows. The first column holds the row headers."""

    caption: str
    header: Sequence[str]
    content: Sequence[Row]
    note: str = ""
    is_prose: bool = False
    kind: str = "table"

    @property
    def css_classes(self) -> str:
        """The layout classes. ``prose`` and ``cards`` stack the cells on a narrow screen."""
        if self.is_prose:
            return "prose"
        columns = zip(self.header, *self.content, strict=True)
        first_width, *widths = (1 + max(map(_measure_min_width, cells)) for cells in columns)
        classes = {
            "slim": len(self.header) < 3,
            "dense": len(self.header) > 5,
            "broad": len(self.header) > 8,
            "short": len(self.content) < 14,
            "cards": len(self.content) <= 30 and max(first_width, 12) + sum(widths) > PHONE_WIDTH,
        }
        return " ".join(filter(classes.get, classes))


def _measure_min_width(cell: str | Cell) -> int:
    """Return the length of the longest word, or of an interval, which does not wrap."""
    if isinstance(cell, str):
        return max(map(len, cell.split()), default=0)
    interval_width = 4 * len(cell.detail) // 5 if cell.detail.startswith("(") else 0
    return max(_measure_min_width(cell.text), interval_width)


type Block = Text | Bullets | Facts | Table | Figures | Panels
"""A block with empty ``content`` is not rendered."""


class Section(NamedTuple):
    """A section. ``answer`` is its first paragraph, which the page's summary repeats."""

    key: str
    heading: str
    blocks: Iterable[Block] = ()
    answer: str = ""


class Page(NamedTuple):
    """A report. ``preamble`` is rendered above ``sections``."""

    kind: str
    title: str
    subtitle: str
    preamble: Iterable[Block]
    sections: Sequence[Section]

    def write(self, path: PathLike) -> Path:
        """Write the HTML file atomically."""
        return write_page("report.html", self._asdict(), path)


def build_overview(sections: Iterable[Section]) -> Facts:
    """Return each section's heading beside its answer."""
    return Facts([(section.heading, section.answer) for section in sections])


def join_unique(texts: Iterable[str], separator: str = " ") -> str:
    """Join ``texts`` without empty or duplicate items."""
    return separator.join(dict.fromkeys(filter(None, texts)))


def check_title(title: object, default: str) -> str:
    """Return the validated ``title``, or ``default`` if it is None."""
    return default if title is None else check_text("title", title)
