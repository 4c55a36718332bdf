"""What users call on a result, and the remaining public calls, on simulated patients."""

import numpy as np

import clinpred as cp
from benchmarks.cohorts import simulate_patients
from benchmarks.harness import Job
from benchmarks.jobs.models import (
    SMALL,
    prepare_on_data,
    prepare_on_model,
    prepare_on_validation,
    render_plot,
)

RISKS = {"outcome": "y", "risk": "risk"}


def prepare_on_result(build_input, run_job, cohort=simulate_patients):
    def prepare(rows):
        result = build_input(cohort(rows))
        return lambda: run_job(result)

    return prepare


def simulate_many_providers(rows):
    return simulate_patients(rows, hospitals=5_000)


def run_review(data):
    return cp.oe_ratio(data, **RISKS, by="hospital")


def run_period_review(data):
    return cp.oe_ratio(
        data.assign(quarter=np.arange(len(data)) % 4), **RISKS, by=["hospital", "quarter"]
    )


def run_comparison(data):
    return cp.compare(["risk2", "risk"], data, outcome="y")


def run_decision_curve(data):
    return cp.decision_curve(data, **RISKS)


def simulate_counts(rows):
    return simulate_many_providers(rows).groupby("hospital", as_index=False)[["y", "risk"]].sum()


def run_bootstrap(data):
    return cp.ClinicalModel("y ~ age + stage", data).fit().bootstrap()


def read_decision_curve(curve):
    curve.standardised(), curve.interventions_avoided(), curve.difference(), curve.useful_range()
    return curve.average([0.1, 0.2, 0.3])


def run_cusum(data):
    return cp.cusum(data.assign(turn=data.index), **RISKS, order="turn", threshold=4.5)


def run_uncertainty(data):
    return cp.ClinicalModel("y ~ age + stage", data).fit().uncertainty()


def prepare_published(rows):
    return lambda: cp.ClinicalModel.from_coefficients("y ~ age", {"Intercept": -2, "age": 0.04})


LARGE = (40_000, 1_000_000)
JOBS = [
    Job("from_coefficients", prepare_published, (1,), scales=False),
    Job("classify", prepare_on_validation(lambda validation: validation.classify(0.2))),
    Job(
        "risk_groups", prepare_on_validation(lambda validation: validation.risk_groups([0.1, 0.3]))
    ),
    Job("weighted_brier", prepare_on_validation(lambda validation: validation.weighted_brier(3))),
    Job("brier_parts", prepare_on_validation(lambda validation: validation.brier_parts())),
    Job(
        "brier_by_cohort",
        prepare_on_data(
            lambda data: cp.brier_by_cohort(["risk", "risk2"], {"all": data}, outcome="y")
        ),
    ),
    Job("generalisability", prepare_on_model(lambda model, data: model.generalisability(data))),
    Job(
        "reclassification",
        prepare_on_result(run_comparison, lambda result: result.reclassification([0.1, 0.3])),
    ),
    Job(
        "plot of a comparison",
        prepare_on_result(run_comparison, lambda result: render_plot(result.plot())),
    ),
    Job("evpi", prepare_on_result(run_decision_curve, lambda curve: curve.evpi())),
    Job(
        "five readings of a decision curve",
        prepare_on_result(run_decision_curve, read_decision_curve),
    ),
    Job("of_100", prepare_on_validation(lambda validation: validation.calibration.of_100(0.2))),
    Job(
        "probability_above",
        prepare_on_result(run_uncertainty, lambda result: result.probability_above(0.2)),
    ),
    Job("width_by", prepare_on_result(run_uncertainty, lambda result: result.width_by("sex"))),
    Job("vlad_plot", prepare_on_result(run_cusum, lambda chart: render_plot(chart.vlad_plot()))),
    Job("plot of a CUSUM", prepare_on_result(run_cusum, lambda chart: render_plot(chart.plot()))),
    Job(
        "plot of a decision curve",
        prepare_on_result(run_decision_curve, lambda curve: render_plot(curve.plot())),
    ),
    Job(
        "instability plot",
        prepare_on_result(run_bootstrap, lambda result: render_plot(result.instability().plot())),
        SMALL,
    ),
    Job("nomogram", prepare_on_model(lambda model, data: render_plot(model.nomogram())), (40_000,)),
    Job(
        "O/E of 5,000 providers",
        prepare_on_data(lambda data: run_review(data).to_frame(), simulate_many_providers),
        LARGE,
    ),
    Job(
        "oe_from_counts, 5,000 providers",
        prepare_on_data(
            lambda data: cp.oe_from_counts(
                data, observed="y", expected="risk", by="hospital"
            ).to_frame(),
            simulate_counts,
        ),
        (1_000_000,),
    ),
    Job(
        "shrunken ratios of 5,000 providers",
        prepare_on_result(run_review, lambda result: result.shrunken(), simulate_many_providers),
        LARGE,
    ),
    Job(
        "suppression, 5,000 providers",
        prepare_on_result(
            run_review, lambda result: result.suppressed("cms").to_frame(), simulate_many_providers
        ),
        LARGE,
    ),
    Job(
        "funnel of 5,000 providers",
        prepare_on_result(
            run_review, lambda result: render_plot(result.plot()), simulate_many_providers
        ),
        LARGE,
    ),
    Job(
        "caterpillar plot",
        prepare_on_result(run_review, lambda result: render_plot(result.caterpillar_plot())),
    ),
    Job(
        "trend plot",
        prepare_on_result(run_period_review, lambda result: render_plot(result.trend_plot())),
    ),
]
