"""Which items of TRIPOD+AI (Collins and others, BMJ 2024; 385: e078378) a report supplies."""

from clinpred.reporting.report.analysis.study import Study
from clinpred.reporting.report.document import Block, Facts, Section, Table, Text

ITEMS = {
    "Title and introduction": {
        "1": "title", "2": "abstract", "3a": "clinical context and rationale",
        "3b": "intended patients, purpose and users", "3c": "known health inequalities",
        "4": "aims",
    },
    "Data": {
        "5a": "sources", "5b": "dates", "6a": "setting and centres", "6b": "eligibility",
        "6c": "treatments", "7": "cleaning and checks", "8a": "definition of the outcome",
        "8b": "who judged the outcome", "8c": "blinding of the outcome",
        "9a": "choice of candidate predictors", "9b": "definition and timing of predictors",
        "9c": "who judged the predictors",
    },
    "Analysis": {
        "10": "sample size", "11": "missing data", "12a": "how the data were used",
        "12b": "form of the predictors", "12c": "model building and internal validation",
        "12d": "methods for differences between centres", "12e": "measures of performance",
        "12f": "methods of updating", "12g": "how predictions were computed",
        "13": "class imbalance", "14": "fairness", "15": "output and thresholds",
        "16": "how development and evaluation settings differ",
    },
    "Ethics and openness": {
        "17": "ethical approval", "18a": "funding", "18b": "conflicts of interest",
        "18c": "protocol", "18d": "registration", "18e": "access to data", "18f": "access to code",
        "19": "involvement of patients and the public",
    },
    "Results": {
        "20a": "flow of participants", "20b": "their characteristics",
        "20c": "evaluation beside development data", "21": "patients and events in each analysis",
        "22": "the full model", "23a": "performance with intervals",
        "23b": "results by centre", "24": "results of updating",
    },
    "Discussion": {
        "25": "interpretation", "26": "limitations", "27a": "poor or absent inputs in use",
        "27b": "what users must do and know", "27c": "further research",
    },
}  # fmt: skip


def _find_covered_items(study: Study) -> dict[str, str]:
    """Return, for each item that the report covers, its location and what the author must add."""
    population, is_fitted = study.equation.population, study.equation.history[0].action == "fit"
    has_data, has_population = study.evidence, population and population.n
    has_groups = any(item.groups for item in study.evidence)
    rationale = "why this kind of model" + ("" if study.internal else "; internal validation")
    subgroups = "any other key subgroups" if has_groups else "key subgroups"
    items = {
        "10": (has_population, "Signals of risk of bias", "how the size was planned"),
        "11": (has_data or is_fitted, "The flow of rows", "why values were missing"),
        "12a": (has_data, "Question 4", "how any split was made"),
        "12b": (True, "The equation", ""),
        "12c": (is_fitted, "The equation; question 4", rationale),
        "12d": (has_groups, "Groups", "whether the groups are centres"),
        "12e": (has_data, "Questions 1 and 2", "why these measures"),
        "12f": (study.is_updated, "The equation", "why it was updated"),
        "12g": (study.external, "Question 4; the equation", ""),
        "15": (True, "The equation", "reasons for any threshold" if study.outcome.is_risk else ""),
        "20a": (has_data, "The flow of rows", "patients excluded earlier; length of any follow-up"),
        "20b": (
            has_population or has_data,
            "Question 5",
            "dates, treatments and other demographics",
        ),
        "20c": (has_population and study.external, "Question 5", "variables outside the model"),
        "21": (has_data, "The flow of rows", ""),
        "22": (True, "The equation", "any limits on its use"),
        "23a": (has_data, "Questions 1 and 2", subgroups),
        "23b": (has_groups, "Groups", ""),
        "24": (
            study.is_updated and has_data,
            "The equation; questions 1 and 2",
            "performance before the update",
        ),
    }
    return {
        number: f"{location}. To add: {remainder}." if remainder else f"{location}."
        for number, (is_covered, location, remainder) in items.items()
        if is_covered
    }


def build_section(study: Study) -> Section:
    """Return every item once: as covered, fully or partly, or as left to the author."""
    covered, rows, uncovered = _find_covered_items(study), [], []
    for topic, items in ITEMS.items():
        rows += [
            [f"{number} {name.capitalize()}", covered[number]]
            for number, name in items.items()
            if number in covered
        ]
        if text := "; ".join(
            f"{number}\N{NO-BREAK SPACE}{name}"
            for number, name in items.items()
            if number not in covered
        ):
            uncovered.append((topic, f"{text}."))
    guide = (
        "TRIPOD+AI is the guideline for reporting prediction models (Collins and others, BMJ 2024; "
        "385: e078378). Its items are named here in brief; use its own checklist for a paper."
    )
    header = ["Item", "Where, and what the author must add"]
    blocks: list[Block] = [
        Text(guide),
        Table("Items covered here, in whole or in part.", header, rows, is_prose=True),
        Text("Left to the author, where they apply", "heading"),
        Facts(uncovered),
    ]
    return Section("TRIPOD+AI", "TRIPOD+AI checklist", blocks)
