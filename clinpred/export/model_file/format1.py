"""The schema of format 1, which clinpred 0.1.0 wrote, and its migration to format 2."""

from typing import Literal

import msgspec
from msgspec.structs import astuple

from clinpred.export.model_file import schema
from clinpred.export.model_file.schema import Level, Matrix, Record, Vector
from clinpred.export.model_file.schema_validation import require_condition
from clinpred.fitting.checksum import compute_checksum
from clinpred.fitting.equation import SELECTION_KEY
from clinpred.formula.parser import upgrade_formula

_LINKS = {"binomial": "logit", "poisson": "log", "gaussian": "identity", "cox": "cloglog"}


class _Outcome(Record):
    text: str
    family: Literal["binomial", "poisson", "gaussian", "cox"] = "binomial"
    event: Level | None = None
    non_event: Level | None = None
    competing: bool = False
    merged: tuple[Level, ...] = ()


class _Variable(Record):
    name: str
    kind: Literal["number", "boolean", "category"] = "number"
    levels: tuple[Level, ...] = ()
    shares: tuple[float, ...] = ()
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    sd: float | None = None
    quartiles: tuple[float, ...] = ()
    whole: bool = False


class _Basis(Record):
    kind: Literal["rcs", "ns", "bs", "cr", "poly"]
    knots: tuple[float, ...] = ()
    degree: int = 3
    constants: tuple[float, ...] = ()


class _Design(Record):
    formula: str
    known: list[_Variable]
    levels: dict[str, tuple[Level, ...]] = msgspec.field(default_factory=dict)
    bases: dict[str, _Basis] = msgspec.field(default_factory=dict)
    centres: dict[str, tuple[float, float]] = msgspec.field(default_factory=dict)
    dropped: tuple[str, ...] = ()


class _Step(Record):
    action: str
    description: str
    details: dict[str, float] = msgspec.field(default_factory=dict)
    signature: tuple[float, ...] = ()


class _RowCounts(Record):
    total: int
    used: int
    missing: dict[str, int] = msgspec.field(default_factory=dict)


class _Weighting(Record):
    column: str | None = None
    kind: Literal["frequency", "sampling"] | None = None


class _Population(Record):
    rate: float
    n: int | None = None
    events: int | None = None
    sd: float | None = None
    score_mean: float | None = None
    score_sd: float | None = None
    r2: float | None = None
    dispersion: float | None = None
    parameters: int | None = None
    flow: _RowCounts | None = None
    weighting: _Weighting = msgspec.field(default_factory=_Weighting)


class _Baseline(Record):
    times: Vector
    log_hazard: Vector
    variance: Vector | None
    anchors: Vector
    means: Matrix
    last: float | None


class _Imputer(Record):
    mean: Vector
    covariance: Matrix


class _Document(schema.Header, forbid_unknown_fields=True):
    outcome: _Outcome
    coefficients: dict[str, float]
    history: list[_Step]
    population: _Population | None
    design: _Design
    residual_variance: float | None
    covariance_root: Matrix | None
    draws: Matrix | None
    baseline: _Baseline | None
    filler: _Imputer | None
    poisson_root: Matrix | None = None


def migrate_format1(content: bytes) -> schema.Document:
    """Decode a format 1 file into the format 2 document that gives the same numbers."""
    record = msgspec.json.decode(content, type=_Document)
    outcome, dispersion = record.outcome, record.residual_variance
    require_condition(not outcome.competing, "a model cannot have competing events")
    parameters = {} if dispersion is None else {"dispersion": dispersion}
    return schema.Document(
        format=record.format,
        format_version=2,
        family=schema.Family(outcome.family, _LINKS[outcome.family], parameters),
        outcome=schema.Outcome(
            outcome.text, outcome.event, outcome.non_event, outcome.merged, is_risk_ratio=False
        ),
        coefficients=record.coefficients,
        history=[_migrate_step(step) for step in record.history],
        population=_migrate_population(record.population) if record.population else None,
        design=_migrate_design(record.design),
        covariance_factor=record.covariance_root,
        model_based_covariance_factor=record.poisson_root,
        bootstrap_coefficients=record.draws,
        baseline=schema.StepBaseline(*astuple(record.baseline)) if record.baseline else None,
        imputer=schema.Imputer(*astuple(record.filler)) if record.filler else None,
    )


def _migrate_design(record: _Design) -> schema.Design:
    return schema.Design(
        formula=upgrade_formula(record.formula),
        variables=[schema.Variable(*astuple(variable)) for variable in record.known],
        factor_levels=record.levels,
        bases={label: schema.Basis(*astuple(basis)) for label, basis in record.bases.items()},
        scalings={text: schema.Scaling(*pair) for text, pair in record.centres.items()},
        dropped_terms=record.dropped,
        comparison_tolerance=0.0,
    )


def _migrate_step(record: _Step) -> schema.HistoryStep:
    require_condition(len(record.signature) in (0, 3), "a signature in the history is invalid")
    fingerprint = None
    if record.signature:
        fingerprint = schema.Fingerprint(
            record.signature[0], compute_checksum(record.signature[1:])
        )
    # Format 1 records selection only in the description, whose wording that release fixed.
    has_selection = record.action == "fit" and "backward selection" in record.description
    statistics = record.details | ({SELECTION_KEY: 1.0} if has_selection else {})
    return schema.HistoryStep(record.action, record.description, statistics, fingerprint)


def _migrate_population(record: _Population) -> schema.Population:
    return schema.Population(
        outcome_mean=record.rate,
        outcome_standard_deviation=record.sd,
        patient_count=record.n,
        event_count=record.events,
        linear_predictor_mean=record.score_mean,
        linear_predictor_standard_deviation=record.score_sd,
        r_squared=record.r2,
        dispersion=record.dispersion,
        candidate_parameter_count=record.parameters,
        row_counts=schema.RowCounts(*astuple(record.flow)) if record.flow else None,
        weight_column=record.weighting.column,
        weight_type=record.weighting.kind,
    )
