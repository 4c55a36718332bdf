"""Simulated scenarios that were written from the manual alone, without reading the methods.

They use public calls with default settings, except ``impute=10`` and ``n_jobs=1`` to save CPU time.
The set is run once and published unchanged, so no method may be tuned on it.

A ``draw_*`` function returns patients with their true risk or mean in the column ``truth``. A true
metric is an expectation over those risks in a cached population, so it has no outcome noise.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

import clinpred as cp
from benchmarks.simulation import Alarm, Detection, Interval, Scenario

REPLICATE_COUNT = 200
IMPUTATION_COUNT = 10
POPULATION_SIZE = 1_000_000
NEW_PATIENT_COUNT = 2_000
HORIZON = 3.0
WEIBULL_SHAPE = 1.4


# True values and result extraction


@cache
def get_population(draw_patients, row_count=POPULATION_SIZE):
    return draw_patients(np.random.default_rng(20_270_108), row_count)


def compute_true_auc(score, truth):
    """Return the AUC of a score without ties, where ``truth`` holds the event probabilities."""
    case_weights = np.asarray(truth)[np.argsort(np.asarray(score))]
    control_weights = 1 - case_weights
    controls_below = np.cumsum(control_weights) - control_weights / 2
    return case_weights @ controls_below / (case_weights.sum() * control_weights.sum())


def compute_true_slope(score, truth):
    """Return the slope of the logistic regression of ``truth`` on ``score``, by Newton's method."""
    design = np.column_stack([np.ones(len(score)), score])
    coefficients = np.array([logit(truth.mean()), 0.0])
    for _ in range(50):
        fitted = expit(design @ coefficients)
        information = (design.T * (fitted * (1 - fitted))) @ design
        step = np.linalg.solve(information, design.T @ (truth - fitted))
        coefficients += step
        if np.abs(step).max() < 1e-6:
            return coefficients[1]
    raise RuntimeError("The true calibration slope did not converge in 50 iterations.")


@cache
def compute_true_metrics(draw_patients):
    """Return the metrics of the column ``risk``, or of ``truth`` if there is no such column."""
    population = get_population(draw_patients)
    truth = population["truth"]
    risk = population.get("risk", truth)
    return {
        "oe_ratio": truth.mean() / risk.mean(),
        "auc": compute_true_auc(risk, truth),
        "brier": (truth * (1 - truth) + (truth - risk) ** 2).mean(),
    }


def get_interval(table, label, truth):
    return Interval(*table.loc[label, ["estimate", "lower", "upper"]], truth)


def get_metric_intervals(result, true_metrics):
    table = result.to_frame()
    return {name: get_interval(table, name, truth) for name, truth in true_metrics.items()}


def get_coefficient_interval(model, term, truth):
    return Interval(model.params[term], *model.conf_int().loc[term], truth)


def get_subgroup_intervals(table, patients, quantity="risk", target="truth"):
    """Return the intervals of all patients, the top decile of ``truth``, and the ``rare`` rows."""
    masks = {
        "all patients": np.ones(len(patients), dtype=bool),
        "top decile": (patients["truth"] >= patients["truth"].quantile(0.9)).to_numpy(),
        "rare subgroup": patients["rare"].to_numpy(dtype=bool),
    }
    columns = [table["estimate"], table["lower"], table["upper"], patients[target]]
    return {
        f"{quantity}, {name}": Interval(*(column.to_numpy()[mask] for column in columns))
        for name, mask in masks.items()
    }


def predict_new_patients(model, draw_patients, quantity="risk", **options):
    patients = get_population(draw_patients, NEW_PATIENT_COUNT)
    return get_subgroup_intervals(model.predict_ci(patients, **options), patients, quantity)


def add_binary_outcome(rng, patients):
    return patients.assign(y=rng.binomial(1, patients["truth"]))


def add_survival_outcome(rng, patients, dropout_rate=0.08):
    """Add Weibull times with risk ``truth`` at ``HORIZON``, dropout, and staggered entry."""
    row_count = len(patients)
    cumulative_hazard = -np.log1p(-patients["truth"].clip(upper=1 - 1e-15))
    scaled_time = rng.exponential(size=row_count) / cumulative_hazard
    event_time = HORIZON * scaled_time ** (1 / WEIBULL_SHAPE)
    censoring_time = np.minimum(
        rng.exponential(size=row_count) / dropout_rate, rng.uniform(HORIZON, 6, row_count)
    )
    return patients.assign(
        time=np.minimum(event_time, censoring_time),
        status=(event_time <= censoring_time).astype(int),
    )


def compute_cox_risk(log_cumulative_hazard):
    return -np.expm1(-np.exp(log_cumulative_hazard))


def draw_age(rng, row_count):
    return 25 + 70 * rng.beta(4, 3, row_count)


# Missing predictors

SEPSIS_FORMULA = "y ~ age + rare + log(lactate) * shock"
SEPSIS_COEFFICIENTS = {
    "Intercept": -4.2,
    "age": 0.03,
    "rare": 0.9,
    "log(lactate)": 0.5,
    "shock": 0.2,
    "log(lactate):shock": 0.8,
}


def draw_sepsis_patients(rng, row_count):
    """Draw patients with log-normal lactate. ``rare`` is immunosuppression (7%)."""
    age = draw_age(rng, row_count)
    shock = rng.binomial(1, 0.3, row_count)
    rare = rng.binomial(1, 0.07, row_count)
    log_lactate = rng.normal(0.5 + 0.5 * shock + 0.005 * (age - 65), 0.6)
    design = np.column_stack(
        [np.ones(row_count), age, rare, log_lactate, shock, log_lactate * shock]
    )
    truth = expit(design @ list(SEPSIS_COEFFICIENTS.values()))
    return pd.DataFrame(
        {"age": age, "shock": shock, "rare": rare, "lactate": np.exp(log_lactate), "truth": truth}
    )


def draw_incomplete_sepsis_data(rng, row_count):
    """Draw outcomes, and omit lactate more often in survivors and in patients without shock."""
    data = add_binary_outcome(rng, draw_sepsis_patients(rng, row_count))
    is_missing = rng.random(row_count) < expit(-0.3 - 0.9 * data["y"] - 0.7 * data["shock"])
    return data.assign(lactate=data["lactate"].mask(is_missing))


def simulate_imputed_interaction(rng, row_count=500):
    data = draw_incomplete_sepsis_data(rng, row_count)
    model = cp.ClinicalModel(SEPSIS_FORMULA, data).fit(impute=IMPUTATION_COUNT)
    term = "log(lactate):shock"
    return {
        "interaction": get_coefficient_interval(model, term, SEPSIS_COEFFICIENTS[term]),
        **predict_new_patients(model, draw_sepsis_patients),
    }


def simulate_imputed_validation(rng, row_count=500):
    model = cp.ClinicalModel.from_coefficients(SEPSIS_FORMULA, SEPSIS_COEFFICIENTS)
    result = model.validate(draw_incomplete_sepsis_data(rng, row_count), impute=IMPUTATION_COUNT)
    true_metrics = compute_true_metrics(draw_sepsis_patients) | {"calibration_slope": 1.0}
    return get_metric_intervals(result, true_metrics)


def draw_heart_failure_patients(rng, row_count):
    """Draw patients with a U-shaped hazard in potassium. ``rare`` is dialysis (6%)."""
    age = draw_age(rng, row_count)
    rare = rng.binomial(1, 0.06, row_count)
    potassium = rng.normal(0.4 * rare, 0.5)  # mmol/L, centred at 4.3
    truth = compute_cox_risk(
        -1.4 + 0.03 * (age - 65) + 0.7 * rare + 0.1 * potassium + 0.7 * potassium**2
    )
    return pd.DataFrame({"age": age, "rare": rare, "potassium": potassium, "truth": truth})


def simulate_imputed_cox_model(rng, row_count=350):
    data = add_survival_outcome(rng, draw_heart_failure_patients(rng, row_count))
    is_missing = rng.random(row_count) < expit(-0.9 - 0.05 * (data["age"] - 65))
    data["potassium"] = data["potassium"].mask(is_missing)
    formula = "Surv(time, status) ~ age + rare + potassium + I(potassium ** 2)"
    model = cp.ClinicalModel(formula, data).fit(impute=IMPUTATION_COUNT)
    return {
        "quadratic term": get_coefficient_interval(model, "I(potassium ** 2)", 0.7),
        **predict_new_patients(model, draw_heart_failure_patients, horizon=HORIZON),
    }


def draw_genotyped_patients(rng, row_count):
    """Draw a three-level genotype that depends on ancestry. ``rare`` is its top level (4%)."""
    age = draw_age(rng, row_count)
    ancestry = rng.binomial(1, 0.25, row_count)
    allele_count = rng.binomial(2, 0.14 + 0.18 * ancestry)
    truth = expit(-2.0 + 0.035 * (age - 65) + np.array([0, 0.6, 1.9])[allele_count])
    return pd.DataFrame(
        {
            "age": age,
            "ancestry": ancestry,
            "genotype": np.array(["normal", "intermediate", "poor"])[allele_count],
            "rare": allele_count == 2,
            "truth": truth,
        }
    )


def simulate_missing_genotype(rng, row_count=700):
    """Compare each interval with the true risk at the patient's unobserved genotype."""
    data = add_binary_outcome(rng, draw_genotyped_patients(rng, row_count))
    data["genotype"] = data["genotype"].mask(rng.random(row_count) < 0.1 + 0.1 * data["ancestry"])
    model = cp.ClinicalModel("y ~ age + ancestry + genotype", data).fit(impute=IMPUTATION_COUNT)
    patients = get_population(draw_genotyped_patients, NEW_PATIENT_COUNT)
    return get_subgroup_intervals(model.predict_ci(patients.assign(genotype=None)), patients)


# Censoring


def draw_prognostic_score(rng, row_count):
    """Draw a right-skewed score, and the indicator of a subgroup (8%) in which it is higher."""
    rare = rng.binomial(1, 0.08, row_count)
    return 0.4 * (rng.gamma(4, size=row_count) - 4) + 0.6 * rare, rare


def draw_cancer_patients(rng, row_count):
    """Draw patients whose predicted ``risk`` is too high, with a calibration slope of 0.8."""
    score, rare = draw_prognostic_score(rng, row_count)
    truth, risk = compute_cox_risk(-1.5 + 0.8 * score), compute_cox_risk(-1.35 + score)
    return pd.DataFrame({"score": score, "rare": rare, "truth": truth, "risk": risk})


def draw_kidney_patients(rng, row_count):
    """Draw constant hazards of kidney failure and of death. ``risk`` is the true incidence."""
    score, rare = draw_prognostic_score(rng, row_count)
    event_rate, death_rate = 0.07 * np.exp(score), 0.06 * np.exp(0.4 * score)
    total_rate = event_rate + death_rate
    truth = event_rate / total_rate * -np.expm1(-total_rate * HORIZON)
    columns = {"score": score, "rare": rare, "event_rate": event_rate, "death_rate": death_rate}
    return pd.DataFrame(columns | {"truth": truth, "risk": truth})


@cache
def compute_subgroup_truths(draw_patients):
    """Return the 90th percentile of true risk, and the true O/E of each subgroup."""
    population = get_population(draw_patients)
    threshold = population["truth"].quantile(0.9)
    masks = {"top_decile": population["truth"] >= threshold, "rare": population["rare"] == 1}
    return threshold, {
        name: population["truth"][mask].sum() / population["risk"][mask].sum()
        for name, mask in masks.items()
    }


def validate_censored_data(data, draw_patients, extra_metrics, **options):
    validate_risks = partial(
        cp.validate, outcome="Surv(time, status)", risk="risk", horizon=HORIZON, **options
    )
    threshold, true_ratios = compute_subgroup_truths(draw_patients)
    data = data.assign(top_decile=(data["truth"] >= threshold).astype(int))
    true_metrics = compute_true_metrics(draw_patients) | extra_metrics
    results = get_metric_intervals(validate_risks(data), true_metrics)
    for column, name in [("top_decile", "top decile"), ("rare", "rare subgroup")]:
        labels = np.where(data[column] == 1, name, "others")
        table = validate_risks(data.assign(group=labels), by="group").to_frame()
        results[f"oe_ratio, {name}"] = get_interval(table, (name, "oe_ratio"), true_ratios[column])
    return results


def simulate_low_risk_dropout(rng, row_count=700):
    patients = draw_cancer_patients(rng, row_count)
    data = add_survival_outcome(rng, patients, 0.18 * np.exp(-0.7 * patients["score"]))
    return validate_censored_data(data, draw_cancer_patients, {"calibration_slope": 0.8})


def add_competing_outcome(rng, patients):
    """Add the first of censoring (status 0), kidney failure (1) and death (2)."""
    dropout_rate = 0.12 * np.exp(0.5 * patients["score"])
    rates = np.column_stack([dropout_rate, patients["event_rate"], patients["death_rate"]])
    times = rng.exponential(1 / rates)
    return patients.assign(time=times.min(axis=1), status=times.argmin(axis=1))


def simulate_competing_risks(rng, row_count=800):
    data = add_competing_outcome(rng, draw_kidney_patients(rng, row_count))
    return validate_censored_data(data, draw_kidney_patients, {}, event=1)


# Clusters and surveys


def draw_surgical_patients(rng, row_count):
    """Draw patients with a skewed comorbidity score. ``rare`` is emergency surgery (7%)."""
    age = draw_age(rng, row_count)
    comorbidity = rng.gamma(2, 1, row_count)
    rare = rng.binomial(1, 0.07, row_count)
    truth = expit(-2.5 + 0.04 * (age - 65) + 0.35 * comorbidity + rare)
    return pd.DataFrame({"age": age, "comorbidity": comorbidity, "rare": rare, "truth": truth})


def add_clustered_outcome(rng, patients, clusters, correlation):
    """Add outcomes from a Gaussian copula, which leaves each marginal risk equal to ``truth``."""
    shared = rng.normal(size=clusters.max() + 1)[clusters]
    latent = rng.normal(np.sqrt(correlation) * shared, np.sqrt(1 - correlation))
    return patients.assign(cluster=clusters, y=(ndtr(latent) < patients["truth"]).astype(int))


def create_group_indices(smallest_size, largest_size, group_count):
    sizes = np.geomspace(smallest_size, largest_size, group_count).round().astype(int)
    return np.repeat(np.arange(group_count), sizes)


def analyse_clustered_data(data, **design):
    """Fit the true formula, test the null column ``teaching``, and validate the true risks."""
    formula = "y ~ age + comorbidity + rare"
    model = cp.ClinicalModel(formula, data, **design).fit()
    extended_model = cp.ClinicalModel(f"{formula} + teaching", data, **design).fit()
    validation = cp.validate(data, outcome="y", risk="truth", **design)
    true_metrics = compute_true_metrics(draw_surgical_patients) | {"calibration_slope": 1.0}
    return {
        "test of a null cluster-level term": Alarm(extended_model.pvalues["teaching"] < 0.05),
        **get_metric_intervals(validation, true_metrics),
        **predict_new_patients(model, draw_surgical_patients),
    }


def simulate_unequal_hospitals(rng):
    clusters = create_group_indices(20, 300, 14)
    data = add_clustered_outcome(rng, draw_surgical_patients(rng, len(clusters)), clusters, 0.06)
    data["teaching"] = rng.permutation(np.arange(14) < 5).astype(int)[clusters]
    return analyse_clustered_data(data, cluster="cluster")


def simulate_stratified_survey(rng):
    """Sample 3 units in each of 10 strata, and keep 35% of the patients under 70."""
    clusters = np.repeat(np.arange(30), 70)
    data = add_clustered_outcome(rng, draw_surgical_patients(rng, len(clusters)), clusters, 0.05)
    probability = np.where(data["age"] < 70, 0.35, 1.0)
    data["stratum"] = clusters // 3
    data["weight"] = np.linspace(10, 30, 10)[data["stratum"]] / probability
    data["teaching"] = rng.permutation(np.arange(30) < 12).astype(int)[clusters]
    return analyse_clustered_data(
        data[rng.random(len(data)) < probability],
        cluster="cluster",
        survey_strata="stratum",
        weights="weight",
        weight_type="sampling",
    )


# Overfitting, selection and penalties

CANDIDATES = [*(f"x{index}" for index in range(13)), "rare"]
CANDIDATE_TERMS = " + ".join(CANDIDATES)
CANDIDATE_EFFECTS = np.array([0.45, 0.25, 0, 0, -0.2, 0.1, 0, 0, 0.3, 0, 0.4, 0.2, 0, 0.9])


def draw_registry_patients(rng, row_count, compute_risk=expit):
    """Draw 8 normal, 2 log-normal and 3 binary correlated predictors, and a 7% indicator."""
    values = 0.55 * rng.normal(size=(row_count, 1)) + 0.835 * rng.normal(size=(row_count, 14))
    values[:, 8:10] = np.exp(0.5 * values[:, 8:10])
    values[:, 10:] = values[:, 10:] > [0.25, 0.5, 0.85, 1.476]
    truth = compute_risk(-2.1 + values @ CANDIDATE_EFFECTS)
    return pd.DataFrame(values, columns=CANDIDATES).assign(truth=truth)


draw_registry_survival_patients = partial(draw_registry_patients, compute_risk=compute_cox_risk)


def simulate_bootstrap(rng, row_count=250):
    """Compare the corrected metrics with those of this fitted model in the population."""
    data = add_binary_outcome(rng, draw_registry_patients(rng, row_count))
    model = cp.ClinicalModel(f"y ~ {CANDIDATE_TERMS}", data).fit()
    population = get_population(draw_registry_patients, 100_000)
    truth = population["truth"].to_numpy()
    slopes = model.params[CANDIDATES].to_numpy()
    score = model.params["Intercept"] + population[CANDIDATES].to_numpy() @ slopes
    true_metrics = {
        "auc": compute_true_auc(score, truth),
        "calibration_slope": compute_true_slope(score, truth),
        "brier": np.mean(truth * (1 - truth) + (truth - expit(score)) ** 2),
    }
    return get_metric_intervals(model.bootstrap(n_jobs=1), true_metrics)


def simulate_lasso(rng, row_count=300):
    data = add_binary_outcome(rng, draw_registry_patients(rng, row_count))
    model = cp.ClinicalModel(f"y ~ {CANDIDATE_TERMS}", data).fit("lasso")
    return predict_new_patients(model, draw_registry_patients)


def simulate_cox_selection(rng, row_count=250):
    data = add_survival_outcome(rng, draw_registry_survival_patients(rng, row_count))
    formula = f"Surv(time, status) ~ {CANDIDATE_TERMS}"
    model = cp.ClinicalModel(formula, data).fit(select="backward")
    return predict_new_patients(model, draw_registry_survival_patients, horizon=HORIZON)


# Pooling over centres

CENTRES = create_group_indices(15, 400, 18)
CENTRE_MEAN_SHIFTS = np.linspace(0.5, -0.1, 18)  # log odds ratios, linear in log size
CENTRE_SHIFT_SD = 0.25


def draw_centre_patients(rng, row_count):
    """Draw patients whose predicted ``risk`` has a mean of about 9%."""
    patients = draw_surgical_patients(rng, row_count)
    return pd.DataFrame({"risk": expit(logit(patients["truth"]) - 0.8)})


@cache
def compute_pooled_truths():
    """Return unweighted means over centres: of log O/E, logit AUC and the intercept."""
    risk = np.sort(get_population(draw_centre_patients, 200_000)["risk"].to_numpy())
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    values = []
    for shift in np.add.outer(CENTRE_MEAN_SHIFTS, CENTRE_SHIFT_SD * nodes).ravel():
        truth = expit(logit(risk) + shift)
        values.append([np.log(truth.mean() / risk.mean()), logit(compute_true_auc(risk, truth))])
    log_ratio, logit_auc = np.average(values, axis=0, weights=np.tile(weights, 18))
    return {
        "oe_ratio": np.exp(log_ratio),
        "auc": expit(logit_auc),
        "calibration_intercept": CENTRE_MEAN_SHIFTS.mean(),
        "calibration_slope": 1.0,
    }


def simulate_pooling(rng):
    data = draw_centre_patients(rng, len(CENTRES)).assign(centre=CENTRES)
    shifts = rng.normal(CENTRE_MEAN_SHIFTS, CENTRE_SHIFT_SD)
    data["y"] = rng.binomial(1, expit(logit(data["risk"]) + shifts[CENTRES]))
    pooling = cp.validate(data, outcome="y", risk="risk", by="centre").pooled()
    columns = ["estimate", "prediction_lower", "prediction_upper"]
    limits = pooling.to_frame().loc["calibration_intercept", columns]
    new_shifts = rng.normal(CENTRE_MEAN_SHIFTS, CENTRE_SHIFT_SD)
    return get_metric_intervals(pooling, compute_pooled_truths()) | {
        "calibration_intercept of a new centre": Interval(
            *(np.full(len(new_shifts), value) for value in limits), new_shifts
        )
    }


# Continuous outcomes


def draw_pilot_patients(rng, row_count):
    """Draw patients with a log-normal dose and a positive mean. ``rare`` is age over 84 (5%)."""
    age = draw_age(rng, row_count)
    dose = rng.lognormal(0, 0.5, row_count)
    truth = np.exp(1.5 + 0.015 * (age - 65) + 0.5 * np.log(dose))
    return pd.DataFrame({"age": age, "dose": dose, "rare": age > 84, "truth": truth})


def draw_linear_pilot_patients(rng, row_count):
    patients = draw_pilot_patients(rng, row_count)
    return patients.assign(truth=130 + 0.4 * (patients["age"] - 65) - 6 * patients["dose"])


def fit_pilot_model(data, formula, family, link=None):
    """Return the fitted model, and the test of a null three-level term that is added to it."""
    data = data.assign(site=np.resize(["a", "b", "c"], len(data)))
    model = cp.ClinicalModel(formula, data, family=family, link=link).fit()
    extended_model = cp.ClinicalModel(f"{formula} + site", data, family=family, link=link).fit()
    return model, Alarm(extended_model.summary().tests.loc["site", "p_value"] < 0.05)


def simulate_small_linear_model(rng, row_count=12):
    data = draw_linear_pilot_patients(rng, row_count)
    data["y"] = rng.normal(data["truth"], 8)
    model, alarm = fit_pilot_model(data, "y ~ age + dose", "gaussian")
    return {
        "dose coefficient": get_coefficient_interval(model, "dose", -6.0),
        "test of a null category": alarm,
        **predict_new_patients(model, draw_linear_pilot_patients, "mean"),
    }


def simulate_small_gamma_model(rng, row_count=30):
    data = draw_pilot_patients(rng, row_count)
    data["y"] = rng.gamma(4, data["truth"] / 4)
    model, alarm = fit_pilot_model(data, "y ~ age + log(dose)", "gamma", "log")
    return {
        "dose coefficient": get_coefficient_interval(model, "log(dose)", 0.5),
        "test of a null category": alarm,
        **predict_new_patients(model, draw_pilot_patients, "mean"),
    }


# Conformal prediction


def simulate_conformal_stay(rng):
    """Fit a misspecified linear model. The manual guarantees only the coverage of all patients."""
    data = draw_pilot_patients(rng, 150 + 120 + NEW_PATIENT_COUNT)
    data["y"] = data["truth"] * rng.lognormal(-0.18, 0.6, len(data))  # The factor's mean is 1.
    training, held_out, patients = data[:150], data[150:270], data[270:]
    model = cp.ClinicalModel("y ~ age + dose", training, family="gaussian").fit()
    table = model.predict_conformal(patients, calibration_data=held_out)
    return {
        name if name.endswith("all patients") else f"{name} (not guaranteed)": interval
        for name, interval in get_subgroup_intervals(table, patients, "outcome", "y").items()
    }


def simulate_conformal_sets(rng):
    """Fit a logistic model that omits the rare predictor."""
    data = add_binary_outcome(rng, draw_surgical_patients(rng, 300 + 400 + NEW_PATIENT_COUNT))
    training, held_out, patients = data[:300], data[300:700], data[700:]
    model = cp.ClinicalModel("y ~ age + comorbidity", training).fit()
    table = model.predict_conformal(patients, calibration_data=held_out)
    has_event = patients["y"].to_numpy() == 1
    is_omitted = ~np.where(has_event, table["event_in_set"], table["non_event_in_set"])
    is_top_decile = patients["truth"] >= patients["truth"].quantile(0.9)
    masks = {
        "events": has_event,
        "non-events": ~has_event,
        "top decile (not guaranteed)": is_top_decile.to_numpy(),
        "rare subgroup (not guaranteed)": patients["rare"].to_numpy() == 1,
    }
    return {f"outcome not in set, {name}": Alarm(is_omitted[mask]) for name, mask in masks.items()}


# Provider reviews


def get_flags(review, column):
    """Return whether each provider is flagged, in the order of the integer provider labels."""
    flags = review.to_frame()[column]
    return flags.set_axis(flags.index.astype(int)).sort_index().isin(["high", "low"]).to_numpy()


def draw_ward_counts(rng, wards, repeat_means):
    """Draw falls: a Poisson number of episodes, each with a geometric number of falls."""
    expected = 0.06 * rng.lognormal(1.6, 0.7, len(wards))
    episode_counts = rng.poisson(expected / repeat_means[wards])
    repeats = rng.negative_binomial(np.maximum(episode_counts, 1), 1 / repeat_means[wards])
    falls = np.where(episode_counts > 0, episode_counts + repeats, 0)
    return pd.DataFrame({"ward": wards, "expected": expected, "falls": falls})


def simulate_ward_falls(rng):
    """Review in-control wards whose ratio of variance to mean is 1, 2 or 4."""
    wards = create_group_indices(40, 400, 30)
    repeat_means = rng.permutation(np.repeat([1.0, 1.5, 2.5], [15, 9, 6]))
    data = draw_ward_counts(rng, wards, repeat_means)
    review = cp.oe_ratio(data, outcome="falls", risk="expected", by="ward", family="poisson")
    masks = {
        "all wards": repeat_means > 0,
        "Poisson wards": repeat_means == 1,
        "most variable wards": repeat_means == 2.5,
    }
    flags = {column: get_flags(review, column) for column in ["flag", "peer_flag"]}
    return {
        f"{column}, {name}": Alarm(is_flagged[mask])
        for column, is_flagged in flags.items()
        for name, mask in masks.items()
    }


def simulate_peer_review(rng, provider_count, between_sd, outlier_count):
    """Review providers of unequal size and case mix under a model that has drifted.

    In-control providers have normal log odds ratios with SD ``between_sd``. Outliers have an odds
    ratio of 3.
    """
    providers = create_group_indices(60, 900, provider_count)
    case_mix = rng.normal(0, 0.4, provider_count)
    score = rng.normal(case_mix[providers], 1.0)
    indices = np.arange(provider_count)
    is_outlier = rng.permutation(indices < outlier_count)
    effects = np.where(is_outlier, np.log(3), rng.normal(0, between_sd, provider_count))
    outcome = rng.binomial(1, expit(-3.0 + 0.8 * score + effects[providers]))
    data = pd.DataFrame({"provider": providers, "risk": expit(-2.7 + score), "y": outcome})
    is_flagged = get_flags(cp.oe_ratio(data, outcome="y", risk="risk", by="provider"), "peer_flag")
    masks = {
        "in-control providers": indices >= 0,
        "smallest quarter": indices < provider_count / 4,
        "largest quarter": indices >= provider_count * 3 / 4,
        "top decile of case mix": case_mix >= np.quantile(case_mix[~is_outlier], 0.9),
    }
    results = {
        f"peer_flag, {name}": Alarm(is_flagged[mask & ~is_outlier]) for name, mask in masks.items()
    }
    if outlier_count:
        results["peer_flag, outliers"] = Detection(is_flagged[is_outlier])
    return results


SCENARIOS = [
    Scenario(
        "Skewed lactate missing at random, interaction, n = 500",
        simulate_imputed_interaction,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Validation with lactate missing at random, n = 500",
        simulate_imputed_validation,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Cox model, U-shaped predictor missing at random, n = 350",
        simulate_imputed_cox_model,
        REPLICATE_COUNT,
    ),
    Scenario(
        "New patient lacks a three-level genotype, n = 700",
        simulate_missing_genotype,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Low-risk patients drop out, miscalibrated model, n = 700",
        simulate_low_risk_dropout,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Competing death, high-risk patients drop out, n = 800",
        simulate_competing_risks,
        REPLICATE_COUNT,
    ),
    Scenario(
        "14 hospitals of 20 to 300 patients as clusters",
        simulate_unequal_hospitals,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Weighted survey, 10 strata of 3 clusters", simulate_stratified_survey, REPLICATE_COUNT
    ),
    Scenario("Bootstrap, 14 correlated predictors, n = 250", simulate_bootstrap, REPLICATE_COUNT),
    Scenario("Lasso, 14 correlated predictors, n = 300", simulate_lasso, REPLICATE_COUNT),
    Scenario(
        "Cox model after backward selection, n = 250", simulate_cox_selection, REPLICATE_COUNT
    ),
    Scenario(
        "Pooling 18 centres of 15 to 400, the small ones worse", simulate_pooling, REPLICATE_COUNT
    ),
    Scenario(
        "Linear model with a skewed dose, n = 12", simulate_small_linear_model, REPLICATE_COUNT
    ),
    Scenario("Gamma model with a log link, n = 30", simulate_small_gamma_model, REPLICATE_COUNT),
    Scenario(
        "Repeated falls in 30 wards of unequal dispersion", simulate_ward_falls, REPLICATE_COUNT
    ),
    Scenario(
        "Conformal length of stay, misspecified model, 120 held out",
        simulate_conformal_stay,
        REPLICATE_COUNT,
    ),
    Scenario(
        "Conformal sets, omitted predictor, 400 held out", simulate_conformal_sets, REPLICATE_COUNT
    ),
    Scenario(
        "12 equally good hospitals, drifted model",
        partial(simulate_peer_review, provider_count=12, between_sd=0.0, outlier_count=0),
        REPLICATE_COUNT,
    ),
    Scenario(
        "50 varying hospitals with 3 outliers, drifted model",
        partial(simulate_peer_review, provider_count=50, between_sd=0.2, outlier_count=3),
        REPLICATE_COUNT,
    ),
]
