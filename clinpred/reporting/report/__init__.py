"""The HTML reports. ``model``, ``validation``, ``review`` and ``cusum`` each assemble a page."""

lazy from clinpred.reporting.report.cusum import write_cusum_report
lazy from clinpred.reporting.report.model import write_model_report
lazy from clinpred.reporting.report.review.writer import write_review_report

__all__ = ["write_cusum_report", "write_model_report", "write_review_report"]
