import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from clinpred.api.providers import cusum
from clinpred.errors import ClinpredError, ClinpredWarning


def build_chart(data, **options):
    return cusum(data, **{"outcome": "y", "risk": "risk", "order": "day"} | options)


def simulate_cases(row_count, family="binomial"):
    rng = np.random.default_rng(1)
    risk = rng.beta(2, 12, row_count)
    y = rng.poisson(risk) if family == "poisson" else rng.random(row_count) < risk
    return pd.DataFrame({"y": y, "risk": risk, "day": np.arange(row_count)})


def test_four_cases_on_paper():
    data = {"y": [1, 1, 0, 1], "risk": [0.25] * 4, "day": [4, 2, 1, 3]}
    result, step = build_chart(data, threshold=0.9), np.log(1.6)
    assert_allclose(result.to_frame()["estimate"], [0, step, 2 * step, step])
    assert_allclose(result.to_frame()["vlad"], [0.25, -0.5, -1.25, -2])
    assert result.signals[["case", "row"]].values.tolist() == [[3, 3]]
    without_reset = build_chart(data, threshold=0.9, reset=False)
    assert_allclose(without_reset.to_frame()["estimate"].iloc[-1], 3 * step)
    assert len(without_reset.signals) == 1


def test_paths_match_a_loop_in_any_row_order():
    data = simulate_cases(12_000).assign(provider=lambda d: d["day"] % 2)
    result = build_chart(
        data.sample(frac=1, random_state=1), by="provider", odds_ratio=(2, 0.5), threshold=3
    )
    for (provider, direction), table in result.to_frame().groupby(["provider", "direction"]):
        cusum_value, path, odds = 0, [], 2 if direction == "worse" else 0.5
        for y, risk in data.loc[data["provider"] == provider, ["y", "risk"]].itertuples(
            index=False
        ):
            cusum_value = max(
                0, cusum_value * (cusum_value < 3) + np.log(odds**y / (1 - risk + odds * risk))
            )
            path.append(cusum_value)
        assert_allclose(table["estimate"], path, atol=1e-9)
    assert len(result.plot().lines) > 4 and len(result.vlad_plot(providers=[1]).lines) > 2


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("odds_ratio", [2, 0.5])
def test_solved_threshold_gives_its_run_length(family, odds_ratio):
    result = build_chart(
        simulate_cases(600_000, family), family=family, odds_ratio=odds_ratio, run_length=300
    )
    assert_allclose(600_000 / len(result.signals), 300, rtol=0.07)


def test_dates_order_the_cases():
    data = {"y": [1, 0, 1], "risk": [0.5] * 3, "day": ["2020-10-01", "2020-02-01", None]}
    for frame in (data, data | {"day": pd.to_datetime(data["day"])}):
        with pytest.warns(ClinpredWarning, match="day: 1"):
            assert build_chart(frame).to_frame()["row"].tolist() == [1, 0]
    with pytest.raises(ClinpredError, match="order in time is unclear"):
        build_chart(data | {"day": ["01/10/2020", "01/02/2020", "02/02/2020"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"odds_ratio": 1}, "odds_ratio=1"),
        ({"odds_ratio": (2, 3)}, "one of each"),
        ({"threshold": 4, "run_length": 100}, "run_length= does not apply"),
        ({"outcome": "Surv(day, y)"}, "known for every case"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(ClinpredError, match=message):
        build_chart(simulate_cases(20), **options)
