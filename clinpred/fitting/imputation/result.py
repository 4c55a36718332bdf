"""The completed data sets of a model, and diagnostics of its imputation."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from clinpred.errors import ClinpredError
from clinpred.fitting.equation import Equation
from clinpred.fitting.imputation.chain_columns import MAX_DISCRETE_VALUES
from clinpred.fitting.imputation.completed_data import CompletedData, get_raw_values
from clinpred.fitting.model_frame import ModelFrame
from clinpred.frames.columns import CategoricalArray
from clinpred.messages import Option
from clinpred.numerics.arrays import Array, divide_or_nan
from clinpred.numerics.inference.rubin import compute_missing_information
from clinpred.options import check_choice
from clinpred.result import Result
lazy from clinpred.fitting.fitted_model import FittedModel
lazy from clinpred.plots import imputation as plots

type TraceStatistic = Literal["mean", "sd"]


@dataclass(frozen=True, repr=False, eq=False)
class Imputation(Result):
    """The multiple imputation behind a model, which ``model.imputation`` returns.

    References
    ----------
    Bartlett JW, Seaman SR, White IR, Carpenter JR (2015). Multiple imputation of covariates by
    fully conditional specification: accommodating the substantive model. Statistical Methods in
    Medical Research 24, 462-487.

    Barnard J, Rubin DB (1999). Small-sample degrees of freedom with multiple imputation.
    Biometrika 86, 948-955.

    Examples
    --------
    >>> data = cp.datasets.load("gbsg")
    >>> data["age"] = data["age"].mask(data.index % 4 == 0)
    >>> imputation = cp.ClinicalModel("status ~ age + meno", data).fit(impute=3).imputation
    >>> len(imputation.datasets), int(imputation.datasets[0]["age"].isna().sum())
    (3, 0)
    >>> imputation.fraction_missing_information.index.tolist()
    ['Intercept', 'age', 'meno']
    """

    _frame: pd.DataFrame
    _model_frame: ModelFrame
    _completed: CompletedData
    _equation: Equation

    @classmethod
    def from_model(cls, model: FittedModel) -> Imputation:
        """Return the imputation of ``model``, or raise ClinpredError if it has none."""
        completed = model.require_development("model.imputation").model_frame.completed
        if not isinstance(completed, CompletedData):
            raise ClinpredError(
                t"No value was imputed: the predictors are complete, or the model was fitted "
                t"without {Option('impute')}."
            )
        return cls(model.frame, model.model_frame, completed, model.equation_with_uncertainty)

    @property
    def method(self) -> str:
        """The value of ``imputation_method``: ``"smcfcs"`` or ``"pmm"``."""
        return self._completed.options.method

    @property
    def datasets(self) -> list[pd.DataFrame]:
        """The completed data sets: the rows that the fit used, with all their columns.

        A row with a frequency weight, or with ``cbind`` counts, is repeated for each patient.
        """
        model_frame = self._model_frame
        patients = self._frame.iloc[model_frame.rows]
        if model_frame.frequencies is not None and model_frame.weighting.column in patients:
            patients[model_frame.weighting.column] = 1
        if model_frame.outcome.is_grouped:
            counts = model_frame.y.astype(int), 1 - model_frame.y.astype(int)
            patients = patients.assign(
                **dict(zip(model_frame.outcome.columns, counts, strict=True))
            )
        copies = {name: self._complete_column(patients[name]) for name in self._completed.imputed}
        return [
            patients.assign(**{name: arrays[index] for name, arrays in copies.items()})
            for index in range(len(self._completed))
        ]

    def _complete_column(self, column: pd.Series) -> list[Any]:
        """Return the copies of ``column``, in its own type if only observed values were imputed."""
        name = str(column.name)
        is_missing, (observed, imputed) = self._completed.inputs.missing[name], self._split(name)
        if not np.isin(imputed, observed).all():
            return [inputs.values[name] for inputs in self._completed]
        values, first = np.unique(observed, return_index=True)
        sources = np.tile(np.arange(len(is_missing)), (len(imputed), 1))
        sources[:, is_missing] = np.flatnonzero(~is_missing)[first[values.searchsorted(imputed)]]
        return [column.array[rows] for rows in sources]

    def _split(self, name: str) -> tuple[Array, Array]:
        """Return the observed values or level codes, and the imputed ones (copies, rows)."""
        inputs = self._completed.inputs
        observed = get_raw_values(inputs.values[name])[~inputs.missing[name]]
        return observed, self._completed.imputed[name]

    @property
    def fraction_missing_information(self) -> pd.Series:
        """The share of the information about each coefficient that the missing values lost."""
        return self.to_frame()["fraction_missing_information"]

    def to_frame(self) -> pd.DataFrame:
        """Return the pooled coefficients, as R's ``mice::pool`` does.

        Returns
        -------
        pandas.DataFrame
            A row per coefficient, with ``estimate``, the 95% limits ``lower`` and ``upper``,
            ``se``, Barnard and Rubin's ``df``, and ``fraction_missing_information``. After
            selection or a penalty, the rows are those of the model that gives the intervals.
        """
        equation = self._equation
        distribution = equation.coefficient_distribution
        rows = slice(int(not equation.outcome.family.has_intercept), None)
        x = np.eye(len(distribution.coef))[:, rows]
        below, above, se = distribution.compute_half_widths(x, 0.95)
        estimate, df = distribution.coef[rows], distribution.compute_df(x)
        between = distribution.between_imputation
        fraction = divide_or_nan(
            np.nan if between is None else (between.root[rows] ** 2).sum(1), se**2
        )
        return pd.DataFrame(
            {
                "estimate": estimate, "lower": estimate - below, "upper": estimate + above,
                "se": se, "df": df,
                "fraction_missing_information": compute_missing_information(fraction, df),
            },
            equation.design.names[rows],
        )  # fmt: skip

    def summarise_columns(self) -> pd.DataFrame:
        """Return the amount of imputation in each incomplete column.

        Returns
        -------
        pandas.DataFrame
            The number ``missing``, its ``proportion``, and the ``autocorrelation`` of successive
            imputations, which is near 0 if the chain mixes well.
        """
        masks, trace = self._completed.inputs.missing, self._completed.trace
        table = pd.DataFrame(
            {
                "missing": {name: int(mask.sum()) for name, mask in masks.items()},
                "proportion": {name: mask.mean() for name, mask in masks.items()},
            }
        )
        return table.assign(autocorrelation=pd.Series(trace.autocorrelation) if trace else 0.0)

    @property
    def title(self) -> str:
        return f"Coefficients pooled over {len(self._completed)} imputations; 95% intervals"

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Imputed by {self._completed.options.describe_method()}."]
        if trace := self._completed.trace:
            notes.append(
                f"After a burn-in of {trace.burn_in} iterations, one in {trace.interval} was kept."
            )
        return (*notes, "Intervals follow Rubin's rules, with Barnard-Rubin degrees of freedom.")

    def _build_extra_tables(self) -> dict[str, pd.DataFrame]:
        return {"Imputed columns": self.summarise_columns()}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the observed and imputed values of the column with the most missing values.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return self.plot_distribution(ax=ax)

    def plot_distribution(self, column: str | None = None, ax: Axes | None = None) -> Axes:
        """Plot the observed values of a column beside the imputed values of each data set.

        The two can differ with good reason if the values are not missing completely at random.

        Parameters
        ----------
        column : str, optional
            By default, the column with the most missing values.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if column is None:
            column = str(self.summarise_columns()["missing"].idxmax())
        observed, imputed = self._split(check_choice("column", column, self._completed.imputed))
        values, distinct = self._completed.inputs.values[column], np.unique(observed)
        samples = [observed, *imputed]
        if isinstance(values, CategoricalArray):
            labels = [str(values.levels[code]) for code in distinct]
        elif len(distinct) <= MAX_DISCRETE_VALUES:
            labels = [f"{value:g}" for value in distinct]
        else:
            probabilities = np.linspace(0, 1, 201)
            quantiles = np.transpose([np.quantile(sample, probabilities) for sample in samples])
            table = pd.DataFrame(quantiles, probabilities)
            return plots.plot_cumulative_distributions(table, column, ax)
        proportions = np.transpose([(sample == distinct[:, None]).mean(1) for sample in samples])
        return plots.plot_level_proportions(pd.DataFrame(proportions, labels), column, ax)

    def plot_convergence(self, statistic: TraceStatistic = "mean", ax: Axes | None = None) -> Axes:
        """Plot the imputed values of each column over the iterations of the chain.

        After the burn-in, each line should vary about a constant level. A category is represented
        by the index of its level.

        Parameters
        ----------
        statistic : {"mean", "sd"}, default "mean"
            The summary of the imputed values, which is shown relative to the observed values.
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes
        """
        is_mean = check_choice("statistic", statistic, TraceStatistic) == "mean"
        if (trace := self._completed.trace) is None:
            raise ClinpredError(
                t"{Option('imputation_method', 'pmm')} keeps no trace of its iterations. Use the "
                t"default method, or plot_distribution()."
            )
        traces = {}
        for name, moments in trace.moments.items():
            observed = self._split(name)[0]
            values = moments[:, 0] - observed.mean() if is_mean else moments[:, 1]
            traces[name] = values / (observed.std() or 1)
        table = pd.DataFrame(traces, pd.RangeIndex(1, len(values) + 1, name="Iteration"))
        label = "Imputed minus observed mean (SDs)" if is_mean else "Imputed SD / observed SD"
        return plots.plot_traces(table, trace.burn_in, label, ax)
