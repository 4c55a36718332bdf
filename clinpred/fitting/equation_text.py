"""An equation as text, from which a reader can compute a prediction by hand."""

from collections.abc import Iterator, Mapping

import numpy as np

from clinpred.families.baseline import Baseline
from clinpred.families.interpolated_baseline import coarsen_baseline, list_round_horizons
from clinpred.families.outcome import Outcome
from clinpred.formula.design import Design
from clinpred.formula.expression import LOGICAL_OPERATIONS, Node
from clinpred.formula.factor import Factor
from clinpred.formula.terms import get_contrast_names
from clinpred.numerics.arrays import FloatArray
from clinpred.numerics.splines import Basis

MAX_HORIZON_COUNT = 8


def format_equation(
    design: Design,
    outcome: Outcome,
    coef: FloatArray,
    baseline: Baseline | None,
    log_hazards: Mapping[float, float] | None,
) -> str:
    """Return the text. ``log_hazards`` has the log baseline hazard at each horizon to print."""
    constant, definitions = (coef[0] if design.has_intercept else 0.0), []
    if baseline is not None:
        coarse = coarsen_baseline(baseline)
        # The linear predictor is centred, so that S0 is the survival of a typical patient.
        constant = -float((coarse or baseline).means[-1] @ coef[1:])
        for time, log_hazard in (log_hazards or _select_log_hazards(coarse)).items():
            survival = np.exp(-np.exp(min(log_hazard - constant, 700)))
            definitions.append(f"S0({time:g}) = {survival:.10g}")
    lines = [outcome.family.format_prediction(), "", f"lp = {constant + 0.0:.8g}"]
    slopes = list(zip(coef, design.names, strict=True))[design.has_intercept :]
    lines += [f"   {_format_signed(value)} * {name}" for value, name in slopes if value]
    lines += [f"   + {_format_operand(factor.node)}" for factor in design.parsed.offsets]
    if definitions := [*definitions, *_define_columns(design)]:
        lines += ["", "where", *(f"  {definition}" for definition in definitions)]
    return "\n".join(lines)


def _format_signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value):.8g}"


def _format_difference(name: str, value: float) -> str:
    return f"({name} {_format_signed(-value)})" if value else f"({name})"


def _format_operand(node: Node) -> str:
    """Return the expression, in brackets where it could not otherwise be part of a sum."""
    return f"({node.text})" if node.op in LOGICAL_OPERATIONS else node.text


def _select_log_hazards(baseline: Baseline | None) -> dict[float, float]:
    """Return the log hazards by time to print by default: some that a model file would hold."""
    if baseline is None:
        return {}
    log_hazards = dict(zip(baseline.times.tolist(), baseline.log_hazard.tolist(), strict=True))
    if baseline.last_time is None:
        return log_hazards
    times_by_value: dict[float, float] = {}
    for time in [*list_round_horizons(baseline.times[-1]), baseline.times[-1]]:
        if time in log_hazards:
            times_by_value.setdefault(log_hazards[time], time)
    times = list(times_by_value.values())[:MAX_HORIZON_COUNT]
    return {time: log_hazards[time] for time in sorted(times)}


def _define_columns(design: Design) -> Iterator[str]:
    factors = dict.fromkeys(factor for term in design.terms for factor in term.factors)
    pairs = (pair for term in design.terms for block in term.blocks for pair in block)
    codings = [(factor, coding) for factor, coding in pairs if coding is not None]
    if codings:
        is_full = any(len(coding) == coding.shape[1] for _, coding in codings)
        names = "name[T.level] or name[level]" if is_full else "name[T.level]"
        yield f"{names} is 1 at that level and 0 otherwise"
    if any(len(term.factors) > 1 for term in design.terms):
        yield "a:b is a times b"
    yield from dict.fromkeys(line for pair in codings for line in _define_contrast(design, *pair))
    for factor in factors:
        for node in factor.node.walk():
            if node.text in design.centres:
                centre, sd = design.centres[node.text]
                centred = _format_difference(_format_operand(node.args[0]), centre)
                yield f"{node.text} = {centred}{'' if node.op == 'center' else f' / {sd:.8g}'}"
        if basis := design.bases.get(factor.label):
            yield from (_define_rcs if basis.kind == "rcs" else _define_pieces)(factor, basis)
    if any(factor.kind == "rcs" for factor in factors):
        yield "(u)+ is u where u is positive and 0 otherwise"


def _define_contrast(design: Design, factor: Factor, coding: FloatArray) -> Iterator[str]:
    """Yield the value at each level of every column that is not a plain indicator."""
    if factor.options.get("contrast", "Treatment") != "Treatment":
        levels = design.levels[factor.label]
        names = get_contrast_names(factor, levels, full=coding.shape[1] == len(levels))
        for name, column in zip(names, coding.T, strict=True):
            pairs = zip(levels, column, strict=True)
            yield f"{name} = " + ", ".join(f"{value:.8g} at {level}" for level, value in pairs)


def _define_rcs(factor: Factor, basis: Basis) -> Iterator[str]:
    """Yield the columns of a restricted cubic spline, with Harrell's normalisation."""
    x, (*inner, penultimate, last) = _format_operand(factor.node), basis.knots
    yield f"{factor.label}[0] = {x}"
    for index, knot in enumerate(inner, 1):
        a, b = ((end - knot) / (last - penultimate) for end in (last, penultimate))
        cubes = [f"{_format_difference(x, origin)}+^3" for origin in (knot, penultimate, last)]
        yield (
            f"{factor.label}[{index}] = ({cubes[0]} - {a:.8g} * {cubes[1]} + {b:.8g} * {cubes[2]})"
            f" / {(last - inner[0]) ** 2:.8g}"
        )


def _define_pieces(factor: Factor, basis: Basis) -> Iterator[str]:
    """Yield each column of any other basis as a polynomial on each interval between knots."""
    x, (origins, coef) = _format_operand(factor.node), basis.compute_pieces()
    edges = [f"{knot:.8g}" for knot in basis.knots]
    intervals = [f" below {edge}" for edge in edges[:1]] + [f" from {edge}" for edge in edges]
    for index in range(coef.shape[1]):
        name = f"{factor.label}[{index}]" if coef.shape[1] > 1 else factor.label
        for interval, origin, values in zip(
            intervals or [""], origins, coef[:, index], strict=False
        ):
            terms = [
                f"{_format_signed(value)} * {_format_difference(x, origin)}^{power}"
                for power, value in enumerate(values)
                if power and value
            ]
            yield " ".join([f"{name}{interval} = {values[0]:.8g}", *terms])
