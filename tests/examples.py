"""A fixture that runs the manual's code in a temporary working directory."""

import ast

import matplotlib.pyplot as plt
import pytest

MAX_OPEN_FIGURES = 10


def draw_and_close_figures():
    for figure_number in plt.get_fignums():
        plt.figure(figure_number).draw_without_rendering()
    plt.close("all")


@pytest.fixture
def run_source(tmp_path, monkeypatch):
    """Return a function that runs source code in a namespace shared between its calls.

    The value of each expression statement is formatted as text and as HTML, as in a notebook.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plt, "show", draw_and_close_figures)
    namespace = {"__name__": "__main__"}

    def run_statements(source, path):
        for statement in ast.parse(source, str(path)).body:
            if isinstance(statement, ast.Expr):
                value = eval(compile(ast.Expression(statement.value), str(path), "eval"), namespace)
                repr(value)
                getattr(value, "_repr_html_", str)()
            else:
                exec(compile(ast.Module([statement], []), str(path), "exec"), namespace)
        if len(plt.get_fignums()) > MAX_OPEN_FIGURES:
            plt.close("all")
        return namespace

    return run_statements
