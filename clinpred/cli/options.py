"""The commands and their options, for both flags and analysis files.

An option has the name of the Python parameter that it sets.
"""

from argparse import ArgumentTypeError
from typing import Any


class UsageError(Exception):
    """The arguments do not form a command."""


def parse_label(text: str) -> int | str:
    """Return ``text`` as an integer if that is its canonical spelling, otherwise unchanged."""
    return int(text) if text.removeprefix("-").isdecimal() and str(int(text)) == text else text


def parse_separator(text: str) -> str:
    """Return the field separator ``text``, where ``tab`` stands for a tab character."""
    return "\t" if text in ("tab", r"\t") else text


def parse_assignment(text: str) -> tuple[str, str]:
    """Split ``COLUMN=VALUE`` at its last equals sign."""
    column, _, value = text.rpartition("=")
    if not column:
        raise ArgumentTypeError(f"{text!r} must have the form COLUMN=VALUE, such as died=N")
    return column, value


# Each option's metavar, type and help. A boolean has no metavar. If its type is bool, it also has
# a negative flag, such as --no-reset.
OPTIONS: dict[str, tuple[str | None, Any, str]] = {
    "formula": ("FORMULA", str, 'such as "died ~ rcs(age, 4) + sex"'),
    "model": ("MODEL.json", str, "a model that fit --save wrote"),
    "outcome": ("COLUMN", str, 'the outcome, or "Surv(time, status)"'),
    "risk": ("COLUMN", str, "each patient's predicted risk, from 0 to 1"),
    "observed": ("COLUMN", str, "observed events, in a table of counts"),
    "expected": ("COLUMN", str, "expected events, in a table of counts"),
    "expected_rate": ("COLUMN", str, "the expected rate, which --n multiplies"),
    "per": ("NUMBER", float, "100 if the expected rate is a percentage (default: inferred)"),
    "totals": (None, bool, "whether the table has rows of totals, if an error asks"),
    "n": ("COLUMN", str, "patients, in a table of counts"),
    "by": ("COLUMN", str, "the hospital, surgeon, specialty or other group"),
    "where": ("CONDITION", str, 'the rows to use, such as "age >= 18 & elective == 0"'),
    "id": ("COLUMN", str, "the identifier of a spell, to find duplicates"),
    "date": ("COLUMN", str, "the date from which periods are made"),
    "period": ("UNIT", str, "month, quarter (default) or year"),
    "year_start": ("MONTH", parse_label, "the first month of a financial year, such as 4 or April"),
    "rolling": ("COUNT", int, "periods in each rolling window, such as 12"),
    "names": ("COLUMN", str, "display names of the first --by column, or BY_COLUMN=COLUMN"),
    "highlight": ("PROVIDER", str, "the code or name of your own provider"),
    "event_label": ("NOUN", str, "the plural noun of the event, such as deaths"),
    "labels": ("COLUMN=TEXT", parse_assignment, "the display label of a column or horizon"),
    "peers": (None, bool, "compare providers with each other (default: if there are enough)"),
    "drill_down": ("COLUMN", str, "list the diagnoses or other parts behind each high flag"),
    "provider": ("PROVIDER", str, "the one provider for --case-notes and the printed drill-down"),
    "max_risk": ("PROPORTION", float, "the highest risk listed in --case-notes (default 0.05)"),
    "leave_out": (None, None, "predict each provider from a fit without it"),
    "order": ("COLUMN", str, "the date, number or period that orders the cases"),
    "odds_ratio": ("RATIO", float, "the change to detect: 2 (default) for worse, 0.5 for better"),
    "threshold": ("NUMBER", float, "the sum at which a chart signals"),
    "run_length": ("CASES", float, "mean cases to a false signal (default 10,000)"),
    "reset": (None, bool, "restart a chart at 0 after a signal (default)"),
    "tolerance": ("NUMBER", float, "the error in O/E or slope that calls for an update (0.1)"),
    "fit_by": ("COLUMN", str, "fit one model for each diagnosis or other group"),
    "cluster": ("COLUMN", str, "the patient, centre or sampling unit of related rows"),
    "survey_strata": ("COLUMN", str, "the strata of a survey"),
    "small_sample": (None, bool, "correct the variance for few or unequal clusters (default)"),
    "censoring_model": ("NAME", str, "cox, kaplan_meier, or a formula for the censoring time"),
    "auxiliary": ("COLUMN", str, "a column that only the imputation uses"),
    "imputation_method": ("NAME", str, "smcfcs (default) or pmm"),
    "keep": ("COLUMN", str, "a column to copy beside the predictions or case notes"),
    "horizon": ("TIME", float, "for a time to event, the time at which risk is taken"),
    "event": ("VALUE", parse_label, "the value that means the event, if it is not 1, yes or true"),
    "censored": ("VALUE", parse_label, "the status that means censored, if it is not 0"),
    "family": ("NAME", str, "binomial (default), poisson, gaussian, cause_specific, fine_gray..."),
    "link": ("NAME", str, "such as probit, cloglog, log or identity (default: the family's)"),
    "weights": ("COLUMN", str, "the weight of each row"),
    "weight_type": ("KIND", str, "frequency or sampling"),
    "level": ("PROPORTION", float, "the level of intervals (default 0.95)"),
    "method": ("NAME", str, "ml (default), firth, ridge, lasso or elastic_net"),
    "penalty": ("NUMBER", float, "glmnet's lambda (default: tuned by cross-validation)"),
    "l1_ratio": ("PROPORTION", float, "glmnet's alpha, for elastic_net"),
    "select": ("NAME", str, "backward: drop terms by AIC"),
    "force": ("TERM", str, "a term that selection must keep"),
    "shrink": (None, None, "multiply the slopes by the bootstrap calibration slope"),
    "shrink_method": ("NAME", str, "harrell: with --shrink, use the shrinkage factor of rms"),
    "impute": ("COUNT", int, "impute missing predictors this many times, such as 20"),
    "n_boot": ("COUNT", int, "bootstrap resamples, for intervals"),
    "seed": ("NUMBER", int, "the seed of resampling and imputation (default 1)"),
    "smoother": ("NAME", str, "the calibration curve: spline (default) or lowess"),
    "knots": ("COUNT", int, "knots of the calibration spline"),
    "interval": ("NAME", str, "mid_p (default), exact or byar"),
    "preset": ("NAME", str, "a programme's method: shmi, new_york, phe, nhsn or cqc"),
    "overdispersion": (None, None, "widen the limits by the variation between providers"),
    "recalibrate": (None, None, "first shift the risks to the overall observed rate"),
    "reference_rate": ("RATE", float, "the rate that O/E multiplies (default: the overall rate)"),
    "suppress": ("RULE", parse_label, "hide small counts: cms, nhs, or the largest count to hide"),
    "between_variance": ("NUMBER", float, "the programme's published variance between providers"),
    "allow_extrapolation": (None, None, "accept predictors far outside the model's ranges"),
    "allow_disclosure": (None, None, "write a model from which patients could be recovered"),
    "horizons": ("TIME", float, "a time at which a saved Cox model is exact"),
    "csv": ("FILE.csv", str, "write the full table"),
    "save": ("FILE.json", str, "write the model"),
    "report": ("FILE.html", str, "write a report"),
    "calculator": ("FILE.html", str, "write a bedside calculator"),
    "workbook": ("FILE.xlsx", str, "write the report's tables for Excel"),
    "case_notes": ("FILE.csv", str, "write the low-risk patients with the event; keep it private"),
    "cases": ("FILE.csv", str, "write the chart's value at every case; keep it private"),
    "save_command": ("FILE.toml", str, "write this command, for clinpred run to repeat"),
    "title": ("TEXT", str, "the title of the page"),
    "sheet": ("NAME", str, "the worksheet, if several hold data"),
    "encoding": ("NAME", str, 'cp1252 for Excel\'s "CSV", utf-16 for "Unicode text"'),
    "separator": ("CHAR", parse_separator, 'the field separator, such as ";" or tab'),
    "decimal": ("CHAR", str, 'the decimal separator, "." or ","'),
    "dates": ("ORDER", str, "dmy, mdy or ymd"),
    "header": ("ROW", int, "the row of column names, counted from 1"),
    "footer": ("COUNT", int, "how many of the last rows are not data"),
    "skip": ("ROW", int, "another row that is not data"),
    "text": ("COLUMN", str, "a column to keep as it is written"),
    "missing": ("TEXT", str, 'a missing-value marker, such as "*"'),
    "fill_blanks": ("COLUMN=VALUE", parse_assignment, "what a blank cell means"),
    "replace": (
        "COLUMN:OLD=NEW",
        parse_assignment,
        'a cell to read as another, as in "age:90+=90"',
    ),
}
_REPEATABLE = (
    "keep", "force", "skip", "text", "missing", "horizons", "fill_blanks", "names", "highlight",
    "labels", "odds_ratio", "auxiliary", "replace",
)  # fmt: skip
_REPEATABLE_BY_COMMAND = {
    "oe": ["by"],
    "cusum": ["by"],
    "validate": ["horizon", "risk"],
    "predict": ["horizon"],
    "fit": ["horizon"],
}
READ_OPTIONS = "sheet encoding separator decimal dates header footer skip text missing"
DESIGN_OPTIONS = "weights weight_type cluster survey_strata small_sample"
FIT_OPTIONS = (
    "method penalty l1_ratio select force shrink shrink_method impute auxiliary imputation_method "
    "n_boot seed"
)
COUNT_OPTIONS = "observed expected expected_rate per n totals"
PERIOD_OPTIONS = "date period year_start rolling"
DISPLAY_OPTIONS = "names highlight event_label"
REVIEW_OPTIONS = (
    "level peers interval preset overdispersion recalibrate reference_rate suppress "
    "between_variance"
)
CUSUM_OPTIONS = "odds_ratio threshold run_length reset suppress"
OUTPUT_SUFFIXES = {
    "csv": (".csv", ".txt"),
    "save": (".json",),
    "report": (".html", ".htm"),
    "calculator": (".html", ".htm"),
    "workbook": (".xlsx",),
    "case_notes": (".csv", ".txt"),
    "cases": (".csv", ".txt"),
    "save_command": (".toml",),
}
_COMMON_GROUPS = {
    "reading DATA, if an error or warning asks for it": f"{READ_OPTIONS} fill_blanks replace",
    "repeating the analysis": "save_command",
}

# Each command's summary, groups of options, and examples.
COMMAND_SPECS = {
    "fit": (
        "develop a model",
        {
            "the model": "formula fit_by family link event",
            "the data": f"where id {DESIGN_OPTIONS}",
            "the fit": f"{FIT_OPTIONS} level",
            "output": "save csv report calculator title labels horizon horizons allow_disclosure",
        },
        ['cases.csv --formula "died ~ rcs(age, 4) + sex" --save model.json'],
    ),
    "predict": (
        "predict each patient's risk, with its interval",
        {"predictions": "where horizon level allow_extrapolation", "output": "csv keep"},
        ["model.json patients.csv --keep id --csv risks.csv"],
    ),
    "validate": (
        "measure discrimination and calibration",
        {
            "risks: a model, or an outcome and a column": "model outcome risk",
            "the data": (
                f"by where horizon event censored family {DESIGN_OPTIONS} allow_extrapolation"
            ),
            "the method": (
                "level smoother knots censoring_model n_boot impute auxiliary imputation_method "
                "seed suppress"
            ),
            "output": "csv report title",
        },
        ["cases.csv --model model.json", "cases.csv --outcome died --risk p --report check.html"],
    ),
    "oe": (
        "compare providers' observed and expected events",
        {
            "expected events: from a formula, a model, risks or counts": (
                f"formula model outcome risk {COUNT_OPTIONS}"
            ),
            "rows, providers and periods": f"by where id {PERIOD_OPTIONS}",
            "the data": (
                f"horizon event censored censoring_model family {DESIGN_OPTIONS} "
                "allow_extrapolation"
            ),
            "the fit, with --formula": f"fit_by link {FIT_OPTIONS} leave_out save allow_disclosure",
            "the method": REVIEW_OPTIONS,
            "output": f"report workbook csv title {DISPLAY_OPTIONS} labels drill_down",
            "case-note review": "case_notes provider max_risk keep",
        },
        [
            "cases.xlsx --outcome died --risk euroscore --by hospital --report review.html",
            'spells.csv --formula "died ~ age + sex" --fit-by diagnosis --by trust --date admitted',
            "counts.csv --observed deaths --expected expected --by hospital",
        ],
    ),
    "cusum": (
        "monitor each provider's cases with a risk-adjusted CUSUM",
        {
            "risks: a model, or an outcome and a column": "model outcome risk",
            "the data": "order by where id event family allow_extrapolation",
            "the method": CUSUM_OPTIONS,
            "output": f"report csv cases title {DISPLAY_OPTIONS} labels",
        },
        ["cases.csv --model model.json --order date --by surgeon --report cusum.html"],
    ),
    "drift": (
        "follow a model's calibration and discrimination over time",
        {
            "the model and periods": "model date period year_start tolerance",
            "the data": (
                f"where id horizon censoring_model {DESIGN_OPTIONS} allow_extrapolation level"
            ),
            "output": "csv",
        },
        ["cases.csv --model model.json --date admitted --period quarter"],
    ),
}


def group_options(command: str) -> dict[str, list[str]]:
    """Return the options of ``command`` by the heading under which its help lists them."""
    groups = COMMAND_SPECS[command][1] | _COMMON_GROUPS
    return {heading: names.split() for heading, names in groups.items()}


def list_positionals(command: str) -> list[str]:
    """Return the options that ``command`` takes without a flag, in order."""
    return ["model", "data"] if command == "predict" else ["data"]


def is_repeatable(option: str, command: str) -> bool:
    """Return whether ``option`` takes a list of values in ``command``."""
    return option in _REPEATABLE or option in _REPEATABLE_BY_COMMAND.get(command, ())
