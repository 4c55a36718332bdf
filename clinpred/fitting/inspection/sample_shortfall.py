"""Comparison of a fitted model's sample size with Riley's criteria."""

import math

from clinpred.families.target import Target
from clinpred.fitting.equation import Equation, PopulationSummary
from clinpred.result import format_count
from clinpred.sample_size import criteria
from clinpred.sample_size.development_study import RISK_MARGIN, SHRINKAGE, development

_PURPOSES = {
    "shrinkage": "to limit overfitting",
    "optimism": "to limit overfitting",
    "overall_risk": "to estimate the overall risk within 0.05",
    "residual_sd": "to estimate the residual SD within 10%",
    "mean": "to estimate the mean outcome within 10%",
}


def describe_sample_shortfall(equation: Equation) -> str | None:
    """Return a note if the development data are smaller than Riley's criteria require."""
    outcome, population = equation.outcome, equation.population
    # The criteria for risks use only the Cox-Snell R2, so they hold for any link. Those for a
    # measurement assume the linear model; any other gets the shrinkage criterion, as counts do.
    target = outcome.target if outcome.is_risk or outcome.family.is_standard else Target.COUNT
    return describe_population_shortfall(population, target) if population else None


def describe_population_shortfall(population: PopulationSummary, target: Target) -> str | None:
    """Return the note, or None if the sample is large enough or the criteria are undefined.

    The apparent Cox-Snell R2 is multiplied by the heuristic shrinkage factor, 1 - parameters /
    likelihood ratio. The R2 of a continuous target gets the usual adjustment.
    """
    n, parameter_count, r2 = population.n, population.parameter_count, population.r2
    if not n or not parameter_count or r2 is None or not r2 < 1:
        return None
    parameters = format_count(parameter_count, "parameter")
    try:
        if r2 <= 0 or n <= parameter_count + 1:
            r2 = 0
        elif target is Target.CONTINUOUS:
            r2 = 1 - (1 - r2) * (n - 1) / (n - parameter_count - 1)
        else:
            r2 *= 1 + parameter_count / (n * math.log1p(-r2))
        if r2 <= 0:
            return (
                f"The sample is too small, or the predictors too weak: with {parameters} and "
                f"{n:,.0f} patients, the model fits no better than noise would."
            )
        sizes = _compute_sizes(target, parameter_count, r2, population.rate, population.sd)
    except ArithmeticError, TypeError, ValueError:
        return None
    criterion = max(sizes, key=sizes.__getitem__)
    if n >= sizes[criterion]:
        return None
    return (
        f"The sample is small: with {parameters} and this strength of prediction, Riley's criteria "
        f"ask for about {sizes[criterion]:,} patients {_PURPOSES[criterion]}, "
        f"and there are {n:,.0f}."
    )


def _compute_sizes(
    target: Target, parameter_count: int, r2: float, mean: float, sd: float | None
) -> dict[str, int]:
    """Return the sample size that each criterion for ``target`` requires."""
    if target is Target.CONTINUOUS:
        # A margin of 10% of the mean is meaningless for a mean near 0.
        if sd and abs(mean) >= sd > 0:
            return development(parameters=parameter_count, r2=r2, mean=mean, sd=sd).criteria
        return development(parameters=parameter_count, r2=r2).criteria
    sizes = {
        "shrinkage": criteria.solve_shrinkage_size(r2, parameter_count, SHRINKAGE)
        if r2 < SHRINKAGE
        else 1
    }
    if target is Target.CENSORED:
        sizes["optimism"] = criteria.solve_optimism_size(
            r2, parameter_count, criteria.compute_max_r2_survival(mean)
        )
    elif target is Target.BINARY:
        sizes["optimism"] = criteria.solve_optimism_size(
            r2, parameter_count, criteria.compute_max_r2_binary(mean)
        )
        sizes["overall_risk"] = criteria.solve_prevalence_size(mean, RISK_MARGIN)
    return sizes
