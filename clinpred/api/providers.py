"""Public functions that compare providers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clinpred.families.outcome import Outcome
from clinpred.frames.columns import Data, as_frame
from clinpred.frames.rows import Weighting
from clinpred.metrics.predictions import RiskColumn
from clinpred.providers.cusum.computation import analyse_cases
from clinpred.providers.cusum.options import build_cusum_options
from clinpred.providers.cusum.result import Cusum
from clinpred.providers.inputs.provider_index import GroupColumns
from clinpred.providers.review.analysis import ReviewAnalysis
from clinpred.providers.review.counts import analyse_counts
from clinpred.providers.review.labels import NameColumns
from clinpred.providers.review.layout import LayoutOptions, read_layout
from clinpred.providers.review.options import IntervalMethod, Preset, ReviewOptions
from clinpred.providers.review.patients import analyse_patients
from clinpred.providers.review.result import OEReview
from clinpred.providers.standardisation import (
    StandardisedRates,
    StandardPopulation,
    compute_standardised_rates,
)
from clinpred.suppression.rules import RuleName
from clinpred.tables.periods import PeriodUnit
lazy from clinpred.reporting.report import write_cusum_report, write_review_report


def oe_ratio(
    data: Data,
    *,
    outcome: str,
    risk: str,
    by: GroupColumns = None,
    date: str | None = None,
    period: PeriodUnit | None = None,
    year_start: int | str | None = None,
    rolling: int | None = None,
    where: str | None = None,
    id: str | None = None,
    names: NameColumns = None,
    highlight: object = None,
    event_label: str = "events",
    peers: bool | None = None,
    horizon: float | None = None,
    censoring_model: str | None = None,
    event: object = None,
    censored: object = None,
    family: str | None = None,
    weights: str | None = None,
    weight_type: str | None = None,
    cluster: str | None = None,
    survey_strata: str | None = None,
    small_sample: bool = True,
    level: float = 0.95,
    interval: IntervalMethod | None = None,
    preset: Preset | None = None,
    overdispersion: bool = False,
    recalibrate: bool = False,
    reference_rate: float | None = None,
    suppress: RuleName | None = None,
    between_variance: float | None = None,
) -> OEReview:
    """Compare observed with expected events, from patient rows and any model's predictions.

    A provider's expected count E is the sum of its patients' predictions, and its ratio is O/E.
    For a binary outcome, O has the Poisson-binomial distribution, and the default test is the
    two-sided mid-P test: ``p = 2 min(P(X < O), P(X > O)) + P(X = O)``.

    Parameters
    ----------
    data : DataFrame or dict
        A row for each patient.
    outcome : str
        The outcome column, or ``"Surv(time, status)"`` for a time to event.
    risk : str
        The column of predicted probabilities, or of expected counts for a count outcome.
    by : str or list of str, optional
        The provider column, or a hierarchy such as ``["hospital", "specialty"]``. One column may
        hold periods. The default is one result for all rows.
    date : str, optional
        The column of dates, which divides the rows into periods.
    period : {"month", "quarter", "year"}, optional
        The length of a period. The default is a quarter, or a month with ``rolling``.
    year_start : int or str, optional
        The first month of a financial year, such as 4 or ``"April"``.
    rolling : int, optional
        The number of periods in each overlapping window, such as 12 months.
    where : str, optional
        A condition in the formula language that selects the rows, such as ``"age >= 18"``.
    id : str, optional
        The column that identifies a spell. Exact copies of a spell are excluded and counted.
    names : str or dict, optional
        The column of the providers' display names, or one for each of several ``by`` columns.
    highlight : optional
        The code or display name of one's own provider, or a list of them.
    event_label : str, default "events"
        The plural noun for the events in text and plots, such as ``"deaths"``.
    peers : bool, optional
        Whether to compare each provider with the others in its period, in ``peer_flag``. The
        default is to do so where there are 10 or more, unless there is a ``preset``.
    horizon : float, optional
        The time at which ``risk`` applies. Required for a time to event.
    censoring_model : str, optional
        For a time to event: "cox" (the default), "kaplan_meier" or a formula, as in
        :func:`clinpred.validate`.
    event, censored : optional
        The outcome values that mean the event and censoring, if they are not 1 and 0.
    family : str, optional
        ``"poisson"`` for a count outcome.
    weights : str, optional
        The column of weights.
    weight_type : {"frequency", "sampling"}, optional
        The meaning of ``weights``.
    cluster : str, optional
        The column of units whose rows are correlated, such as a patient's admissions.
    survey_strata : str, optional
        The column of strata within which a survey sampled.
    small_sample : bool, default True
        Whether to correct the variance for few or unequal clusters.
    level : float, default 0.95
        The confidence level of the intervals and flags.
    interval : {"mid_p", "exact", "byar"}, optional
        The test: mid-P (the default), exact (conservative), or Byar's Poisson approximation.
    preset : {"shmi", "new_york", "phe", "nhsn", "cqc"}, optional
        A public programme's test of O against E, in place of ``interval``.
    overdispersion : bool, default False
        Whether to widen the control limits by the variance between providers.
    recalibrate : bool, default False
        Whether to shift all predictions first, so that the expected total equals the observed.
    reference_rate : float, optional
        The multiplier of O/E that gives the risk-adjusted rate. The default is the pooled rate.
    suppress : {"cms", "nhs"} or int, optional
        The rule for small counts, or the largest count to hide. See ``OEReview.suppressed``.
    between_variance : float, optional
        The published variance between providers, for ``"shmi"`` (of log O/E) or ``"cqc"`` (of its
        square root). Required for fewer than 100 providers, or 50 for ``"cqc"``.

    Returns
    -------
    OEReview

    References
    ----------
    Spiegelhalter DJ (2005). Funnel plots for comparing institutional performance. Statistics in
    Medicine 24, 1185-1202.

    Lancaster HO (1961). Significance tests in discrete distributions. Journal of the American
    Statistical Association 56, 223-234.

    Examples
    --------
    >>> data = {"hospital": list("AABB"), "died": [1, 1, 0, 1], "risk": [0.1, 0.2, 0.5, 0.5]}
    >>> review = cp.oe_ratio(data, outcome="died", risk="risk", by="hospital")
    >>> review.flagged[["observed", "expected", "p_value"]].round(2)
              observed  expected  p_value
    hospital
    A                2       0.3     0.02
    """
    options = ReviewOptions(
        level, interval, preset, overdispersion, recalibrate, reference_rate, suppress,
        between_variance, peers,
    )  # fmt: skip
    layout_options = LayoutOptions(
        by, date, period, year_start, rolling, where, names, highlight, event_label, id
    )
    weighting = Weighting.from_options(weights, weight_type, cluster, survey_strata, small_sample)
    layout = read_layout(as_frame(data), layout_options)
    response = Outcome.from_text(layout.frame, outcome, family, event, censored)
    predictor = RiskColumn(risk, response)
    analysis = analyse_patients(
        layout, response, predictor, weighting, options, horizon, censoring_model=censoring_model
    )
    return OEReview(analysis, _write_report)


def oe_from_counts(
    data: Data,
    *,
    observed: str,
    expected: str | None = None,
    by: GroupColumns = None,
    n: str | None = None,
    expected_rate: str | None = None,
    per: float | None = None,
    totals: bool | None = None,
    date: str | None = None,
    period: PeriodUnit | None = None,
    year_start: int | str | None = None,
    rolling: int | None = None,
    where: str | None = None,
    names: NameColumns = None,
    highlight: object = None,
    event_label: str = "events",
    peers: bool | None = None,
    level: float = 0.95,
    interval: IntervalMethod | None = None,
    preset: Preset | None = None,
    overdispersion: bool = False,
    recalibrate: bool = False,
    reference_rate: float | None = None,
    suppress: RuleName | None = None,
    between_variance: float | None = None,
) -> OEReview:
    """Compare observed with expected events, from a table of counts.

    Each observed count is tested as Poisson, or with ``n`` as binomial, with the expected count as
    its mean. Rows of totals, subtotals and benchmarks, such as "England average", are omitted with
    a warning. A count of ``*`` is reported as suppressed at source.

    Parameters
    ----------
    data : DataFrame or dict
        One or more rows for each provider.
    observed, expected : str
        The columns of observed and expected counts.
    by : str or list of str, optional
        The provider column, or a hierarchy. Rows with the same values are summed. By default each
        row is a provider.
    n : str, optional
        The column with the number of patients.
    expected_rate : str, optional
        In place of ``expected``, the column of expected rates, which are multiplied by ``n``.
    per : float, optional
        The denominator of ``expected_rate``, such as 100 for a percentage. The default is the one
        that agrees with the observed total.
    totals : bool, optional
        Whether the table has rows of totals. By default they are detected, and a doubtful row is an
        error. True omits doubtful rows too, and False keeps every row.
    date : str, optional
        The column of dates, which divides the rows into periods.
    period : {"month", "quarter", "year"}, optional
        The length of a period. The default is a quarter, or a month with ``rolling``.
    year_start : int or str, optional
        The first month of a financial year, such as 4 or ``"April"``.
    rolling : int, optional
        The number of periods in each overlapping window, such as 12 months.
    where : str, optional
        A condition in the formula language that selects the rows, such as ``"age >= 18"``.
    names : str or dict, optional
        The column of the providers' display names, or one for each of several ``by`` columns.
    highlight : optional
        The code or display name of one's own provider, or a list of them.
    event_label : str, default "events"
        The plural noun for the events in text and plots, such as ``"deaths"``.
    peers : bool, optional
        Whether to compare each provider with the others in its period, in ``peer_flag``. The
        default is to do so where there are 10 or more, unless there is a ``preset``.
    level : float, default 0.95
        The confidence level of the intervals and flags.
    interval : {"mid_p", "exact", "byar"}, optional
        The test: mid-P (the default), exact (conservative), or Byar's Poisson approximation.
    preset : {"shmi", "new_york", "phe", "nhsn", "cqc"}, optional
        A public programme's test of O against E, in place of ``interval``.
    overdispersion : bool, default False
        Whether to widen the control limits by the variance between providers.
    recalibrate : bool, default False
        Whether to shift all predictions first, so that the expected total equals the observed.
    reference_rate : float, optional
        The multiplier of O/E that gives the risk-adjusted rate. The default is the pooled rate.
    suppress : {"cms", "nhs"} or int, optional
        The rule for small counts, or the largest count to hide. See ``OEReview.suppressed``.
    between_variance : float, optional
        The published variance between providers, for ``"shmi"`` (of log O/E) or ``"cqc"`` (of its
        square root). Required for fewer than 100 providers, or 50 for ``"cqc"``.

    Returns
    -------
    OEReview

    References
    ----------
    Spiegelhalter DJ (2005). Handling over-dispersion of performance indicators. Quality and Safety
    in Health Care 14, 347-351.

    Examples
    --------
    >>> data = {"hospital": ["A", "B", "C"], "o": [9, 40, 33], "e": [10, 20, 30]}
    >>> review = cp.oe_from_counts(data, observed="o", expected="e", by="hospital")
    >>> review.flagged.index.tolist()
    ['B']
    """
    options = ReviewOptions(
        level, interval, preset, overdispersion, recalibrate, reference_rate, suppress,
        between_variance, peers,
    )  # fmt: skip
    layout_options = LayoutOptions(
        by, date, period, year_start, rolling, where, names, highlight, event_label
    )
    analysis = analyse_counts(
        as_frame(data), options, layout_options, observed, expected, n, expected_rate, per, totals
    )
    return OEReview(analysis, _write_report)


def cusum(
    data: Data,
    *,
    outcome: str,
    risk: str,
    order: str,
    by: GroupColumns = None,
    event: object = None,
    family: str | None = None,
    odds_ratio: float | Sequence[float] = 2.0,
    threshold: float | None = None,
    run_length: float | None = None,
    reset: bool = True,
    where: str | None = None,
    id: str | None = None,
    names: NameColumns = None,
    highlight: object = None,
    event_label: str = "events",
    suppress: RuleName | None = None,
) -> Cusum:
    """Monitor each provider by a risk-adjusted CUSUM and a VLAD.

    A case with outcome y and risk p adds the log likelihood ratio ``y ln R - ln(1 - p + R p)`` to
    a sum that is floored at 0, where R is ``odds_ratio``.

    Parameters
    ----------
    data : DataFrame or dict
        A row for each case.
    outcome : str
        The column of binary outcomes or counts.
    risk : str
        The column of predicted probabilities or expected counts.
    order : str
        The column of dates, numbers or periods that orders the cases. A provider's cases with the
        same value are added as one batch, so their row order does not matter.
    by : str or list of str, optional
        The provider column, or several. The default is one chart for all rows.
    event : optional
        The outcome value that means the event, if it is not 1.
    family : str, optional
        ``"poisson"`` for a count outcome. ``odds_ratio`` is then a rate ratio.
    odds_ratio : float or pair of float, default 2
        Above 1 to detect worsening, below 1 for improvement, or one of each, as in ``(2, 0.5)``.
    threshold : float, optional
        The sum at which every chart signals. By default it is solved from ``run_length``.
    run_length : float, optional
        The mean number of cases to a false signal, given each provider's case mix. The default is
        10,000. It cannot be combined with ``threshold``.
    reset : bool, default True
        Whether the sum restarts at 0 after a signal.
    where, id, names, highlight, event_label : optional
        The row filter, the spell's identifier and the display options, as for ``oe_ratio``.
    suppress : {"cms", "nhs"} or int, optional
        The rule that hides providers with small counts. The result then holds no case: its table,
        signals and plot are by blocks of periods, none of which has a small count.

    Returns
    -------
    Cusum

    References
    ----------
    Steiner SH, Cook RJ, Farewell VT, Treasure T (2000). Monitoring surgical performance using
    risk-adjusted cumulative sum charts. Biostatistics 1, 441-452.

    Examples
    --------
    >>> data = {"day": [1, 2, 3, 4], "died": [0, 1, 1, 1], "risk": [0.25] * 4}
    >>> chart = cp.cusum(data, outcome="died", risk="risk", order="day", threshold=0.9)
    >>> chart.signals["case"].tolist()
    [3]
    """
    frame = as_frame(data)
    options = build_cusum_options(odds_ratio, threshold, run_length, reset, suppress)
    response = Outcome.from_text(frame, outcome, family, event)
    layout = LayoutOptions(
        by, where=where, id=id, names=names, highlight=highlight, event_label=event_label
    )
    analysis = analyse_cases(frame, response, RiskColumn(risk, response), options, order, layout)
    return Cusum(analysis, _write_cusum_report)


def standardised_rates(
    data: Data,
    *,
    observed: str,
    strata: GroupColumns,
    by: GroupColumns = None,
    n: str | None = None,
    level: float = 0.95,
    standard: StandardPopulation = None,
    per: float = 1,
    suppress: RuleName | None = None,
    totals: bool | None = None,
) -> StandardisedRates:
    """Compute directly standardised rates, with Fay and Feuer's gamma intervals.

    A provider's rate is ``sum(w * observed / n)`` over strata, where ``w`` is the stratum's
    proportion of the standard population.

    Parameters
    ----------
    data : DataFrame or dict
        A row for each patient, or counts by provider and stratum.
    observed : str
        The column of events. Without ``n`` it must be 0 or 1.
    strata : str or list of str
        The columns that define the strata, such as an age band.
    by : str or list of str, optional
        The provider column, or several. The default is one rate for all rows.
    n : str, optional
        The column of patients or person-time. By default each row is one patient.
    level : float, default 0.95
        The confidence level.
    standard : dict or pandas.Series, optional
        The standard population of each stratum. The default is all providers pooled.
    per : float, default 1
        The multiplier of every rate, such as 100,000.
    suppress : {"cms", "nhs"} or int, optional
        The suppression rule for small counts. See ``OEReview.suppressed``.
    totals : bool, optional
        Whether the table has rows of totals, as for ``oe_from_counts``.

    Returns
    -------
    StandardisedRates

    References
    ----------
    Fay MP, Feuer EJ (1997). Confidence intervals for directly standardized rates: a method based
    on the gamma distribution. Statistics in Medicine 16, 791-801.

    Examples
    --------
    >>> data = {"area": list("AABB"), "age": [1, 2] * 2, "deaths": [4, 8, 1, 19]}
    >>> rates = cp.standardised_rates(
    ...     data | {"n": [150, 50, 50, 150]},
    ...     observed="deaths", n="n", strata="age", by="area", per=100,
    ... )
    >>> rates.to_frame()["estimate"].round(1).tolist()
    [9.3, 7.3]
    """
    return compute_standardised_rates(
        as_frame(data), observed, strata, by, n, level, standard, per, suppress, totals
    )


def _write_report(analysis: ReviewAnalysis, *arguments: Any) -> Path:
    """Write a review's report. Passing ``write_review_report`` itself would import it at once."""
    return write_review_report(analysis, *arguments)


def _write_cusum_report(*arguments: Any, **options: Any) -> Path:
    return write_cusum_report(*arguments, **options)
