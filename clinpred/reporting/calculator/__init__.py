"""The bedside calculator: its page, its form, and the equations that it computes."""

from clinpred.reporting.calculator.page import write_calculator

__all__ = ["write_calculator"]
