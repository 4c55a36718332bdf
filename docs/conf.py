"""Sphinx configuration. Run ``sphinx-build -W -c docs . build/site`` in the repository root.

The repository root is the source directory, so the relative links of the Markdown files resolve
both on the site and in a checkout. Navigation and API directives are added here, not in the pages.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import jupytext
import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell
from sphinx import addnodes
from traitlets.config import Config

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import clinpred as cp  # noqa: E402
from docs import public_api  # noqa: E402

NAVIGATION = {
    "Models": (
        "formulas families development missing-data clusters prediction-intervals statsmodels "
        "sample-size time-to-event competing-risks"
    ),
    "Evaluation": "validation decisions subgroups",
    "Provider reviews": "board-paper providers provider-tables case-mix-models monitoring",
    "Input and output": "reports calculator command-line files model-file",
    "Vignettes": "../vignettes/*",
    "Reference": (
        "api coming-from-r methods coverage scenarios benchmarks ../data/README ../CHANGELOG"
    ),
    "Project": "architecture contributing",
}

project = html_title = "clinpred"
release = cp.__version__
root_doc = "README"
include_patterns = ["*.md", "data/README.md", "docs/*.md", "docs/api/*.rst", "vignettes/*.py"]
exclude_patterns = [".*", "build"]
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

myst_enable_extensions = ["html_image"]
myst_heading_anchors = 3
smartquotes = False  # the quotation marks of option values must stay straight
nb_custom_formats = {".py": ["nbformat.reads", {"as_version": 4}]}
nb_execution_mode = "off"  # execute_vignette() has already run the cells
nb_output_stderr = "remove"  # only progress bars, because warnings are raised as errors

default_role = "py:obj"
add_module_names = False
autodoc_typehints = "none"  # the docstrings state the types
autosummary_generate = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False


def format_toctree(caption, pages):
    """Return a hidden MyST toctree of the space-separated `pages`, relative to docs/."""
    entries = "\n".join(Path(os.path.normpath(f"docs/{page}")).as_posix() for page in pages.split())
    return f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n\n{entries}\n```\n"


def format_summary(names):
    """Return a table of `names`, each with the first line of its docstring."""
    return ".. autosummary::\n   :signatures: none\n\n" + "".join(f"   {name}\n" for name in names)


def format_class(name, cls):
    """Return the directives that document `cls` and its public members."""
    members = sorted(public_api.list_members(cls))
    summary = format_summary(members).replace("\n", "\n   ")
    options = f"   :members: {', '.join(members)}\n   :inherited-members:\n   :undoc-members:\n"
    # Users never construct a result, so its constructor's signature is omitted.
    signature = "" if cls is cp.ClinicalModel else "()"
    return f".. autoclass:: {name}{signature}\n{options}\n   {summary}"


def write_api_page(title, body):
    """Write one page to docs/api/, which git ignores, and return its name."""
    text = f"{title}\n{'=' * len(title)}\n\n{body}\n"
    (ROOT / f"docs/api/{title}.rst").write_text(text, encoding="utf-8")
    return f"api/{title}"


def write_api_pages():
    """Write a page for each public name, and return the index that follows docs/api.md."""
    shutil.rmtree(ROOT / "docs/api", ignore_errors=True)
    (ROOT / "docs/api").mkdir()
    sections = {
        "The model": {"clinpred.ClinicalModel": cp.ClinicalModel},
        "Functions": public_api.list_functions(),
        "Result classes": public_api.list_result_classes(),
    }
    index, pages = "", []
    for heading, objects in sections.items():
        # Functions are listed as users call them, and classes without their module.
        prefix = "" if heading == "Functions" else "~"
        summary = format_summary(prefix + name.removeprefix("clinpred.") for name in objects)
        index += f"\n## {heading}\n\n```{{eval-rst}}\n.. currentmodule:: clinpred\n{summary}```\n"
        for name, value in objects.items():
            if isinstance(value, type):
                pages.append(write_api_page(value.__name__, format_class(name, value)))
            else:
                title = name.replace("clinpred.", "cp.")
                pages.append(write_api_page(title, f".. autofunction:: {name}"))
    exceptions = "".join(f".. autoexception:: {name}()\n" for name in public_api.list_exceptions())
    index += f"\n## Errors and warnings\n\n```{{eval-rst}}\n{exceptions}```\n"
    return index + "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def execute_vignette(source, output_directory):
    """Run a vignette in `output_directory`, and return the executed notebook as JSON."""
    notebook = jupytext.reads(source, fmt="py:percent")
    # Warnings are errors in the vignette's cells, but not in the kernel's own shutdown.
    first_cell, last_cell = (
        new_code_cell(f"import warnings; warnings.{call}", metadata={"tags": ["remove-cell"]})
        for call in ("simplefilter('error')", "simplefilter('ignore')")
    )
    notebook.cells = [first_cell, *notebook.cells, last_cell]
    output_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as socket_directory:
        # A Unix socket, where available, avoids opening a TCP port for the kernel.
        transport = {"transport": "ipc", "ip": f"{socket_directory}/kernel"}
        config = Config({"KernelManager": {} if os.name == "nt" else transport})
        resources = {"metadata": {"path": output_directory}}
        client = NotebookClient(notebook, config=config, resources=resources)
        backend = "module://matplotlib_inline.backend_inline"
        client.execute(env=os.environ | {"MPLBACKEND": backend, "PYTHONPATH": str(ROOT)})
    return nbformat.writes(notebook)


def setup(app):
    """Connect the event handlers that complete the pages."""
    suffixes = {
        "README": "".join(format_toctree(*section) for section in NAVIGATION.items()),
        "docs/api": write_api_pages(),
    }

    def preprocess_source(app, docname, source):
        if docname.startswith("vignettes/"):
            source[0] = execute_vignette(source[0], app.outdir / "vignettes")
        source[0] += suffixes.get(docname, "")

    def restrict_type_links(app, doctree):
        # A descriptive type such as "table" must not link to an attribute with that name.
        for node in doctree.findall(addnodes.pending_xref):
            if node["reftarget"].islower():
                node.attributes.pop("refspecific", None)

    def write_index(app, exception):
        if exception is None:
            shutil.copy(app.outdir / "README.html", app.outdir / "index.html")

    def mark_untyped_property(app, object_type, name, value, options, lines):
        # Napoleon reads the text before a property's first colon as its type.
        if object_type in ("property", "attribute") and lines and lines[0]:
            lines[0] = f": {lines[0]}"

    app.connect("autodoc-process-docstring", mark_untyped_property, priority=400)
    app.connect("env-get-outdated", lambda *arguments: list(suffixes))
    app.connect("source-read", preprocess_source)
    app.connect("doctree-read", restrict_type_links)
    app.connect("build-finished", write_index)
