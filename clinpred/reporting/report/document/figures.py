"""Plots as reproducible inline SVG, drawn without a display or pyplot's global state."""

import io
import re
import threading
import warnings
from collections.abc import Callable

lazy from matplotlib import style
lazy from matplotlib.axes import Axes
lazy from matplotlib.backends.backend_svg import FigureCanvasSVG
lazy from matplotlib.figure import Figure

from clinpred.reporting.report.document.blocks import SvgFigure

MAX_VECTOR_ELEMENTS = 1500
"""An artist with more points or paths is rasterised, which bounds the size of the page."""
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_GROUP_IDS_AND_INDENTS = re.compile(r'(?<=<g) id="[^"]*"|(?<=>)\s*\n\s*(?=<)')
_RC_LOCK = threading.Lock()


def render_figure(
    draw: Callable[[Axes], object], caption: str, width: float, height: float
) -> SvgFigure:
    """Call ``draw`` under matplotlib's default settings, on a figure sized in inches.

    Text stays text, so the browser supplies any glyph that matplotlib's font lacks. ``caption``
    salts the SVG's ids, so that they differ from those of the page's other figures.
    """
    settings = {
        "svg.fonttype": "none", "svg.hashsalt": ascii(caption),
        "font.sans-serif": ["DejaVu Sans"], "axes.labelsize": 9.5,
    }  # fmt: skip
    with _RC_LOCK, style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, buffer = Figure((width, height), dpi=72, layout="constrained"), io.StringIO()
        FigureCanvasSVG(figure)  # so that a plot measures its text in SVG units
        draw(ax := figure.add_subplot())
        for collection in ax.collections:
            element_count = max(len(collection.get_offsets()), len(collection.get_paths()))  # type: ignore[arg-type]
            collection.set_rasterized(element_count > MAX_VECTOR_ELEMENTS)
        for line in ax.lines:
            line.set_rasterized(len(line.get_path()) > MAX_VECTOR_ELEMENTS)
        figure.savefig(buffer, format="svg", dpi=200, metadata=_NO_METADATA)
    svg = buffer.getvalue()
    return SvgFigure(_GROUP_IDS_AND_INDENTS.sub("", svg[svg.index("<svg") :]), caption, width)
