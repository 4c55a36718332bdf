"""Write conformal.json with venn-abers 1.5.4 and crepes 0.9.1, on simulated data."""

import json
from pathlib import Path

import numpy as np
from crepes import ConformalRegressor
from venn_abers import VennAbers

rng = np.random.default_rng(1)
risk, new_risk = rng.uniform(0.02, 0.98, 120).round(2), rng.uniform(0.01, 0.99, 15).round(3)
event = (rng.random(len(risk)) < risk**2).astype(int)
calibrator = VennAbers()
calibrator.fit(np.c_[1 - risk, risk], event)
merged, pairs = calibrator.predict_proba(np.c_[1 - new_risk, new_risk])

mean, new_mean = 10 * risk, 10 * new_risk
value = rng.gamma(4, mean / 4).round(3)
regressor = ConformalRegressor().fit(value - mean, sigmas=mean)
limits = regressor.predict_int(new_mean, sigmas=new_mean, confidence=0.9, y_min=0)

results = {"risk": risk, "event": event, "value": value, "new_risk": new_risk}
results |= {"venn_abers": np.c_[merged[:, 1], pairs], "split_conformal": limits}
Path(__file__).with_suffix(".json").write_text(
    json.dumps({name: values.tolist() for name, values in results.items()}) + "\n"
)
