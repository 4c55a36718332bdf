"""The errors and warnings that clinpred raises."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from string.templatelib import Template
from types import FrameType

from clinpred.messages import Message, Segment

_PACKAGE = str(Path(__file__).parent)


class _MessageMixin(Exception):
    """Holds a ``Message``, built from the template strings or text passed to the constructor."""

    def __init__(self, *sources: Template | Segment) -> None:
        self.message = Message(*sources)
        super().__init__(self.message)

    @property
    def parameter(self) -> str | None:
        """The name of the first keyword argument that the message mentions, if any."""
        return next((option.name for option in self.message.options), None)


class ClinpredError(_MessageMixin, ValueError):
    """Base class of every error. The message names the cause and the remedy.

    Attributes
    ----------
    message : str
        The text, which retains the keyword arguments that it mentions in ``message.options``.
    parameter : str or None
        The first keyword argument that the message mentions.

    Examples
    --------
    >>> try:
    ...     cp.auc(cp.datasets.load("medpar"), outcome="died", risk="hmo", level=95)
    ... except cp.ClinpredError as error:
    ...     print(error.parameter)
    level
    """


class FormulaError(ClinpredError):
    """The formula has a syntax error, or uses an unsupported function or operator.

    Examples
    --------
    >>> cp.ClinicalModel("died ~ (los", cp.datasets.load("medpar"))
    Traceback (most recent call last):
    clinpred.errors.FormulaError: ...
    """


class DataError(ClinpredError):
    """A column is absent, or holds an invalid value.

    Examples
    --------
    >>> cp.ClinicalModel("died ~ bmi", cp.datasets.load("medpar"))
    Traceback (most recent call last):
    clinpred.errors.DataError: The data have no column 'bmi'. ...
    """


class FitError(ClinpredError):
    """The data do not identify the coefficients, as under separation or collinearity.

    Examples
    --------
    >>> cp.ClinicalModel("y ~ x", {"y": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6]}).fit()
    Traceback (most recent call last):
    clinpred.errors.FitError: ...
    """


class ModelFileError(ClinpredError):
    """A model file is corrupt, unsafe or from a newer version.

    Examples
    --------
    >>> pd.Series({"age": 0.1}).to_json("other.json")
    >>> cp.ClinicalModel.load("other.json")
    Traceback (most recent call last):
    clinpred.errors.ModelFileError: ...
    """


class ClinpredWarning(_MessageMixin, UserWarning):
    """Base class of every warning. It has the attributes of ``ClinpredError``.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=cp.ClinpredWarning):
    ...     result = cp.auc({"y": [0, 1, 0, 1, 1], "p": [0.1, 0.4, 0.5, 0.8, None]},
    ...                     outcome="y", risk="p")
    """


def warn(*sources: Template | Segment) -> None:
    """Issue a ``ClinpredWarning``, attributed to the first stack frame outside clinpred."""
    frame: FrameType | None = sys._getframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(ClinpredWarning(*sources), stacklevel=depth)


def format_values(values: Iterable[object], limit: int = 10) -> str:
    """Return at most ``limit`` values for a message, as in ``'a', 'b' and 3 more``."""
    items = list(values)
    text = ", ".join(repr(str(v)) if isinstance(v, str) else str(v) for v in items[:limit])
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"
