"""Write decision_curves.json: the values of dcurves for the cohorts of tests/utility/conftest.py.

dcurves pins old libraries, so run this in an environment of its own:

    python3.14 -m venv peers
    peers/bin/pip install lifelines statsmodels
    peers/bin/pip install --no-deps dcurves
    peers/bin/python tests/reference/decision_curves.py
"""

import json
from importlib.metadata import version
from pathlib import Path

import dcurves
import numpy as np
import pandas as pd
from scipy.special import expit

DATA = Path(__file__).parents[2] / "data"


def compute_curve(*args, columns=("net_benefit", "net_intervention_avoided"), **options):
    return dcurves.dca(*args, **options)[list(columns)].to_dict("list")


wilms = pd.read_csv(DATA / "nwtco.csv")
wilms["a"] = expit(-2.6 + 0.35 * wilms.stage)
wilms["c"] = expit(-4.9 + 0.3 * wilms.stage + 1.8 * wilms.histol + 0.008 * wilms.age)
wilms["test"] = (wilms.histol == 2).astype(float)
breast = pd.read_csv(DATA / "rotterdam.csv")
breast["time"] = np.ceil(breast.rtime / 30)
breast["new"] = expit(-2.4 + 0.17 * np.minimum(breast.nodes, 15) + 0.5 * breast.grade)

binary = wilms, "rel", ["a", "c"], [k / 20 for k in range(1, 16)]
values = {
    "version": version("dcurves"),
    "plain": compute_curve(*binary),
    "harm": compute_curve(*binary, harm={"c": 0.02}),
    "prevalence": compute_curve(*binary, prevalence=0.04),
    "yes_no_test": compute_curve(
        wilms, "rel", ["test"], [0, 0.1], harm={"test": 0.01}, columns=["net_benefit"]
    ),
    "time_to_event": compute_curve(
        breast, "recur", ["new"], [0.25, 0.4, 0.6], time=60, time_to_outcome_col="time"
    ),
}
Path(__file__).with_suffix(".json").write_text(json.dumps(values) + "\n")
