"""Coverage of coefficients and predictions, and false alarms of a model's tests. Simulated."""

import numpy as np
import pandas as pd
from scipy.special import expit

from clinpred import ClinicalModel, compare

EFFECTS = {"a": 0.8, "b": 0.5, "group[T.y]": 0.5}
PREDICTORS = "a + b + group"
NOISY = f"{PREDICTORS} + n0 + n1 + n2 + n3 + n4"
OUTCOMES = {"binomial": "y", "poisson": "count", "gaussian": "value", "cox": "Surv(time, status)"}
WEIGHTS = {"weights": "w", "weight_type": "sampling"}
PER_EVENT = {"binomial": 5, "poisson": 4, "gaussian": 1, "cox": 4}


def simulate_patients(rng, n, shift=0.0, slope=1.0):
    """About one in five has the event. The columns named for families hold true predictions."""
    a, e, *noise = rng.normal(size=(7, n))
    b, group = 0.4 * a + e, rng.random(n) < 0.3
    linear_predictor = -1.9 + shift + slope * (0.8 * a + 0.5 * b + 0.5 * group)
    onset, is_lost = rng.exponential(np.exp(-linear_predictor)), rng.uniform(0, 3, n)
    return pd.DataFrame(
        {"a": a, "b": b, "group": pd.Categorical.from_codes(group * 1, ["x", "y"])}
        | {f"n{k}": column for k, column in enumerate(noise)}
        | {
            "y": (rng.random(n) < expit(linear_predictor)) * 1,
            "count": rng.poisson(np.exp(linear_predictor)),
        }
        | {"value": linear_predictor + rng.normal(size=n), "time": np.minimum(onset, is_lost)}
        | {
            "status": (onset <= is_lost) * 1,
            "binomial": expit(linear_predictor),
            "poisson": np.exp(linear_predictor),
        }
        | {"gaussian": linear_predictor, "cox": -np.expm1(-np.exp(linear_predictor))}
    )


def expand_both_outcomes(data, risk):
    """Return each patient with and without the event, weighted by its chance, so that no luck is
    left.
    """
    return pd.concat([data.assign(y=1, w=risk), data.assign(y=0, w=1 - risk)])


def declare_model(family, data, predictors=PREDICTORS, **options):
    family_option = None if family == "cox" else family
    return ClinicalModel(
        f"{OUTCOMES[family]} ~ {predictors}", data, family=family_option, **options
    )


def get_horizon(family):
    return 1.0 if family == "cox" else None


def compute_coverage(table, truth):
    """Return the share of rows whose interval holds the truth."""
    truth = np.asarray(truth, float)
    return np.mean((table["lower"].to_numpy() <= truth) & (truth <= table["upper"].to_numpy()))


def compute_prediction_coverage(model, new, family="binomial"):
    return compute_coverage(model.predict_ci(new, horizon=get_horizon(family)), new[family])


def compute_effect_coverage(model, family="binomial"):
    truth = np.array(list(EFFECTS.values()))
    table = model.summary().to_frame().loc[list(EFFECTS)]
    return compute_coverage(table, truth if family == "gaussian" else np.exp(truth))


def sample_case_control(rng, data):
    probability = np.where(data.y == 1, 1, 0.25 + 0.25 * (data.a > 0))
    return data.assign(w=1 / probability)[rng.random(len(data)) < probability]


def run_fits(rng, events):
    new, results = simulate_patients(rng, 20), {}
    for family in OUTCOMES:
        model = declare_model(family, simulate_patients(rng, PER_EVENT[family] * events)).fit()
        results[f"interval: coefficient, {family}"] = compute_effect_coverage(model, family)
        results[f"interval: prediction, {family}"] = compute_prediction_coverage(model, new, family)
    data = simulate_patients(rng, 5 * events)
    weighted = declare_model("binomial", sample_case_control(rng, data), **WEIGHTS).fit()
    for name, model in (
        ("Firth", declare_model("binomial", data).fit("firth")),
        ("sampling weights", weighted),
    ):
        results[f"interval: coefficient, {name}"] = compute_effect_coverage(model)
        results[f"interval: prediction, {name}"] = compute_prediction_coverage(model, new)
    tests = (
        declare_model("binomial", data, "rcs(a, 4) + b + group + n0").fit().summary().tests.p_value
    )
    results["alarm: Wald test of a term"] = tests["n0"] < 0.05
    results["alarm: Wald test of non-linearity"] = tests["rcs(a, 4), non-linear"] < 0.05
    return results


def run_cox_models(rng, events):
    data, results = simulate_patients(rng, 4 * events), {}
    for label, predictors in (("", PREDICTORS), (", 8 coefficients", NOISY)):
        model = declare_model("cox", data, predictors).fit()
        p_values = model.proportional_hazards().table.p_value
        results[f"alarm: proportional hazards{label}"] = p_values["global"] < 0.05
    results["alarm: proportional hazards of one term"] = (p_values.drop("global") < 0.05).mean()
    new = simulate_patients(rng, 5)
    curves = model.risk_curve(new, times=[0.3, 2]).to_frame()
    true = -np.expm1(-new.poisson.to_numpy()[curves.patient] * curves.time)
    return results | {"interval: risk curve": compute_coverage(curves, true)}


def run_added_terms(rng, events):
    data, results = simulate_patients(rng, 5 * events), {}
    for label, family, rows, options in (
        ("binomial", "binomial", data, {}),
        ("cox", "cox", data, {}),
        ("sampling weights", "binomial", sample_case_control(rng, data), WEIGHTS),
    ):
        terms = {"small": PREDICTORS, "large": f"{PREDICTORS} + n0 + n1"}
        models = {k: declare_model(family, rows, v, **options).fit() for k, v in terms.items()}
        test = compare(models, rows, horizon=get_horizon(family), **options).tests["large"]
        results[f"alarm: test of added terms, {label}"] = test.p_value < 0.05
    return results


def run_updates(rng, events):
    results = {}
    for family in ("binomial", "cox"):
        n = PER_EVENT[family] * events
        model = declare_model(family, simulate_patients(rng, n)).fit()
        for method, change in (
            ("intercept", {"shift": 0.4}),
            ("slope", {"shift": 0.2, "slope": 0.7}),
        ):
            updated = model.recalibrate(simulate_patients(rng, n, **change), method=method)
            label = f"interval: prediction after updating the {method}, {family}"
            results[label] = compute_prediction_coverage(
                updated, simulate_patients(rng, 20, **change), family
            )
    model, later = (
        declare_model("binomial", simulate_patients(rng, 5 * events)).fit(),
        simulate_patients(rng, 20_000, 0.4),
    )
    updated = model.recalibrate(later[: 5 * events], prevalence=later.binomial.mean())
    results["interval: prediction after updating to a prevalence"] = compute_prediction_coverage(
        updated, later[-20:]
    )
    true = ClinicalModel.from_coefficients(
        f"y ~ {PREDICTORS}", {"Intercept": -1.9} | EFFECTS, levels={"group": ["x", "y"]}
    )
    tested = true.recalibrate(simulate_patients(rng, 5 * events), method="closed_test")
    results["alarm: closed test updates a true model"] = (
        tested.equation.history[-1].action != "none"
    )
    return results


def run_shrunk(rng, events):
    data, new = simulate_patients(rng, 5 * events), simulate_patients(rng, 50)
    fit_options = {
        "lasso": {"method": "lasso"},
        "ridge": {"method": "ridge"},
        "backward selection": {"select": "backward"},
        "uniform shrinkage": {"shrink": True, "n_boot": 40},
    }
    results = {}
    for name, options in fit_options.items():
        model = declare_model("binomial", data, NOISY).fit(**{"n_boot": 100} | options)
        results[f"interval: prediction, {name}"] = compute_prediction_coverage(model, new)

    return results


def run_distributions(rng, events):
    model, new = (
        declare_model("binomial", simulate_patients(rng, 5 * events)).fit(),
        simulate_patients(rng, 50),
    )
    options = {"bootstrap": {"n_boot": 200}, "bayes": {}}
    return {
        f"interval: uncertainty by {method}": compute_coverage(
            model.uncertainty(new, method=method, **extra).to_frame(), new.binomial
        )
        for method, extra in options.items()
    }


def run_imputed(rng, events):
    data, new = simulate_patients(rng, 5 * events), simulate_patients(rng, 50)
    is_lost = rng.random(len(data)) < expit(-1.5 + 0.7 * data.b + 0.7 * data.y)
    model = declare_model("binomial", data.assign(a=data.a.mask(is_lost))).fit(impute=True)
    return {
        "interval: coefficient, imputed": compute_effect_coverage(model),
        "interval: prediction, imputed": compute_prediction_coverage(model, new),
        "interval: prediction with a predictor filled in": compute_prediction_coverage(
            model, new.assign(a=np.nan)
        ),
    }


def run_imputed_hazards(rng, events):
    data = simulate_patients(rng, 4 * events)
    is_lost = rng.random(len(data)) < expit(-1 + 0.7 * data.b)
    model = declare_model("cox", data.assign(a=data.a.mask(is_lost))).fit(impute=5)
    p_value = model.proportional_hazards().table.p_value["global"]
    return {"alarm: proportional hazards, imputed": p_value < 0.05}


(
    run_shrunk.replicate_fraction,
    run_distributions.replicate_fraction,
    run_imputed.replicate_fraction,
    run_imputed_hazards.replicate_fraction,
) = 0.1, 0.2, 0.3, 0.4
TRIALS = [
    run_fits,
    run_cox_models,
    run_added_terms,
    run_updates,
    run_shrunk,
    run_distributions,
    run_imputed,
    run_imputed_hazards,
]
