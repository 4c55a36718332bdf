"""A pytest plugin that gives each docstring example its imports and a temporary directory."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import clinpred as cp

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def prepare_doctest(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(cp=cp, np=np, pd=pd)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield
    plt.close("all")
