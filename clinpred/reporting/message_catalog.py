"""The message catalog of ``explain`` and the calculator, which receives it as data."""

MESSAGES = {
    "yes": "Yes",
    "no": "No",
    "other": "None of these",
    "infinity": "infinity",
    "within": "{event} within {horizon}",
    "by_time": "{event} by time {horizon}",
    "needs": "There is no estimate without: {names}.",
    "undefined": "The model gives no estimate for this value of: {names}.",
    # For the clinician.
    "risk": "estimated risk",
    "count": "expected count",
    "mean": "estimated mean",
    "interval": "The {quantity} is {value} ({level} confidence interval {lower} to {upper}).",
    "no_interval": "The {quantity} is {value}. There is no interval, because the model's "
    "uncertainty is not known.",
    "category_first": "under {upper}",
    "category_middle": "{0} to under {1}",
    "category_last": "{lower} or more",
    "category": "Risk category: {name}.",
    "category_uncertain": "Risk category: {name}, but the interval reaches into another.",
    "threshold": "The probability that the true {kind} is {threshold} or more is {probability}.",
    "probability_under": "under {percent}%",
    "probability_over": "over {percent}%",
    "at_threshold": "The estimate is at or above the threshold of {threshold}.",
    "below_threshold": "The estimate is below the threshold of {threshold}.",
    "extrapolated": "Outside the range of the development data: {names}. The estimate may be "
    "further off than any interval shows.",
    "no_ranges": "The range of the development data is not known, so these values were not "
    "checked against it.",
    "imputed": "Unknown, and estimated from the other values: {names}.",
    "competing": "This is the risk had no competing event, such as death from another cause, "
    "come first. Where such events occur, the real risk is lower.",
    # For the patient.
    "competing_patient": "That is the risk had no competing event come first, such as death from "
    "another cause. If such events can happen to you, your real risk is lower.",
    "some": "This is expected to happen to about {count} of 100 people like you, and not to "
    "happen to the other {complement}.",
    "rare": "This is expected to happen to fewer than 1 of 100 people like you ({detail}), and not "
    "to happen to more than 99 of 100.",
    "near_certain": "This is expected to happen to more than 99 of 100 people like you, and not "
    "to happen to fewer than 1 of 100 ({detail}).",
    "per_thousand": "about {count} of 1,000",
    "under_one_per_thousand": "fewer than 1 of 1,000",
    "under_one": "fewer than 1",
    "over_all": "more than 99",
    "average": "For people like you, the average is about {0}. Your own result may be well "
    "above or below that.",
    "high": "Going by the data behind it, confidence in this number is high.",
    "moderate": "Going by the data behind it, confidence in this number is moderate.",
    "low": "Going by the data behind it, confidence in this number is low.",
    "range": "Its likely range is from {lower} to {upper} of 100.",
    "average_range": "The likely range of that average is from {lower} to {upper}.",
    "extrapolated_patient": "Confidence in this number is low, because you differ from the "
    "people on whom it is based.",
    "no_interval_patient": "It is not known how certain this number is.",
    "imputed_patient": "Some of your details were not known. Knowing them could change the number.",
    "individual": "No calculation can say what will happen to you.",
    "icons_event": "It happens: {count} of 100",
    "icons_non_event": "It does not happen: {count} of 100",
}

PATIENT_LEVEL = 0.95
"""The confidence level of the patient's interval, whatever the clinician's ``level`` is."""

CONFIDENCE_RULES = {
    "high": {"max_width": 0.10, "odds_ratio": 2.0, "negligible_width": 0.01},
    "moderate": {"max_width": 0.20, "odds_ratio": 4.0, "negligible_width": 0.05},
}
"""The grades of confidence in a risk. They are clinpred's convention, not a published standard.

A grade requires a patient's interval of at most ``max_width`` whose limits are within
``odds_ratio`` of each other, or an interval of at most ``negligible_width``.
"""
