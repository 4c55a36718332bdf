"""The schema of format 2. It imports nothing from clinpred, so no refactoring can change it."""

from typing import Literal

import msgspec

FORMAT_VERSION = 2

type Level = bool | int | float | str
type Vector = list[float]
type Matrix = list[list[float]]


class Header(msgspec.Struct):
    """The fields that every format shares."""

    format: Literal["clinpred model"]
    format_version: int


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """Base class of every part of a document."""


class Family(Record):
    """A distribution, its link function and its numeric parameters, such as ``dispersion``."""

    name: str
    link: str
    parameters: dict[str, float]


class Outcome(Record):
    """The outcome expression and its coding. ``censored_values`` is empty unless several are."""

    expression: str
    event_value: Level | None
    non_event_value: Level | None
    censored_values: tuple[Level, ...]
    is_risk_ratio: bool
    causes: tuple[Level, ...] = ()


class Variable(Record):
    """The type and the development summaries of one input column."""

    name: str
    kind: Literal["number", "boolean", "category"]
    levels: tuple[Level, ...]
    proportions: tuple[float, ...]
    lower_bound: float | None
    upper_bound: float | None
    mean: float | None
    standard_deviation: float | None
    quartiles: tuple[float, ...]
    is_integer: bool


class Basis(Record):
    """The parameters of a spline or polynomial basis."""

    kind: Literal["rcs", "ns", "bs", "cr", "poly"]
    knots: tuple[float, ...]
    degree: int
    constants: tuple[float, ...]


class Scaling(Record):
    """The parameters of one ``center``, ``scale`` or ``standardize`` call."""

    center: float
    scale: float


class Design(Record):
    """The formula and the state learned from data, keyed by factor label or call text."""

    formula: str
    variables: list[Variable]
    factor_levels: dict[str, tuple[Level, ...]]
    bases: dict[str, Basis]
    scalings: dict[str, Scaling]
    dropped_terms: tuple[str, ...]
    comparison_tolerance: float


class Fingerprint(Record):
    """The row count and the checksum of the data that a step used."""

    row_count: float
    checksum: float


class HistoryStep(Record):
    """One fit or update."""

    action: str
    description: str
    statistics: dict[str, float]
    fingerprint: Fingerprint | None


class RowCounts(Record):
    """Rows given and used, and missing values by column."""

    total: int
    used: int
    missing: dict[str, int]


class Population(Record):
    """Summaries of the development cohort."""

    outcome_mean: float
    outcome_standard_deviation: float | None
    patient_count: int | None
    event_count: int | None
    linear_predictor_mean: float | None
    linear_predictor_standard_deviation: float | None
    r_squared: float | None
    dispersion: float | None
    candidate_parameter_count: int | None
    row_counts: RowCounts | None
    weight_column: str | None
    weight_type: Literal["frequency", "sampling"] | None
    cluster_column: str | None = None
    survey_strata_column: str | None = None
    has_small_sample_correction: bool = True


class StepBaseline(Record, tag="step", tag_field="kind"):
    """A baseline at every event time; if ``max_horizon`` is None, at a publication's horizons.

    ``column_means`` has a row for each of ``mean_indices``, which are indices into ``times``.
    """

    times: Vector
    log_cumulative_hazard: Vector
    variance: Vector | None
    mean_indices: Vector
    column_means: Matrix
    max_horizon: float | None


class InterpolatedBaseline(Record, tag="interpolated", tag_field="kind"):
    """A baseline at selected horizons. ``column_means`` has a row for each of ``times``."""

    times: Vector
    log_cumulative_hazard: Vector
    variance: Vector
    column_means: Matrix
    min_horizon: float
    max_horizon: float


class DiscretePredictor(Record):
    """An input column's levels and their proportions. A number may stand for a range of values."""

    name: str
    levels: tuple[Level, ...]
    proportions: tuple[float, ...]


class Imputer(Record):
    """The moments of the design matrix, from which missing predictors are imputed."""

    mean: Vector
    covariance: Matrix
    discrete_predictors: list[DiscretePredictor] | None = None


class BetweenImputation(Record):
    """The part of the covariance that is due to imputation: (1 + 1/m) B in Rubin's rules."""

    covariance_factor: Matrix
    imputation_count: int


class FullModel(Record):
    """The fit of all candidate terms, which gives the intervals of a selected or shrunk model.

    Its columns are those of the document's design, without any dropped terms removed.
    """

    description: str
    coefficients: Vector
    unshrunk_coefficients: Vector | None
    covariance_factor: Matrix
    degrees_of_freedom: float | None
    degrees_of_freedom_factor: Matrix | None
    between_imputation: BetweenImputation | None
    baseline: StepBaseline | InterpolatedBaseline | None
    imputer: Imputer | None
    other_baselines: list[StepBaseline | InterpolatedBaseline] = []


class Group(Record):
    """The coefficients of one group, in the order of the design's columns."""

    level: Level
    method: Literal["separate", "shrunk", "intercept", "average"]
    coefficients: Vector
    covariance_factor: Matrix


class FitBy(Record):
    """The groups of a model with ``fit_by``. The document's coefficients are their average."""

    column: str
    groups: list[Group]


class Document(Header, forbid_unknown_fields=True):
    """A whole model file. Each ``*_factor`` is a matrix R such that R R' is a covariance.

    With several linear predictors, a coefficient's key is ``"label: name"``, and arrays run over
    the labels within each column. ``other_baselines`` belong to the labels after the first.
    """

    family: Family
    outcome: Outcome
    coefficients: dict[str, float]
    history: list[HistoryStep]
    population: Population | None
    design: Design
    covariance_factor: Matrix | None
    model_based_covariance_factor: Matrix | None
    bootstrap_coefficients: Matrix | None
    baseline: StepBaseline | InterpolatedBaseline | None
    imputer: Imputer | None
    degrees_of_freedom: float | None = None
    degrees_of_freedom_factor: Matrix | None = None
    between_imputation: BetweenImputation | None = None
    full_model: FullModel | None = None
    fit_by: FitBy | None = None
    other_baselines: list[StepBaseline | InterpolatedBaseline] = []
