"""Rendering of an HTML page from a Jinja template in ``templates``."""

from functools import cache
from importlib import import_module
from pathlib import Path

lazy import jinja2

from clinpred.errors import ClinpredError
from clinpred.tables.output_files import PathLike, write_atomically


def write_page(template: str, context: dict[str, object], path: PathLike) -> Path:
    """Render ``template`` with ``context``, escaping every value, and write ``path`` atomically."""
    if isinstance(path, str | Path) and Path(path).suffix.lower() not in ("", ".html", ".htm"):
        raise ClinpredError(
            f"{str(path)!r} must end in .html. For a PDF, print the page from a browser."
        )
    html = _get_environment().get_template(template).render(context)
    return write_atomically(path, html.encode(errors="xmlcharrefreplace"))


def get_package_version() -> str:
    """Return the version of the running package, whether or not it is installed."""
    return import_module("clinpred").__version__


@cache
def _get_environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("clinpred.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
