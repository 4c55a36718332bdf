"""The public cohorts that ship with clinpred. ``data/README.md`` describes their columns."""

from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Literal

import pandas as pd

from clinpred.options import check_choice, get_choices

__all__ = ["load", "names"]

type DatasetName = Literal["gbsg", "medpar", "mgus2", "nwtco", "rotterdam"]

_DTYPES: dict[str, dict[str, object]] = {
    "medpar": {"provnum": str},
    "rotterdam": {"size": pd.CategoricalDtype(["<=20", "20-50", ">50"])},
}


def names() -> list[str]:
    """Return the names of the data sets.

    Returns
    -------
    list of str
        The values that ``load`` accepts.

    Examples
    --------
    >>> cp.datasets.names()
    ['gbsg', 'medpar', 'mgus2', 'nwtco', 'rotterdam']
    """
    return list(get_choices(DatasetName))


def load(name: DatasetName) -> pd.DataFrame:
    """Load a data set.

    Parameters
    ----------
    name : {"gbsg", "medpar", "mgus2", "nwtco", "rotterdam"}
        The data set.

        - ``"gbsg"``: 686 women with breast cancer, followed for recurrence or death.
        - ``"medpar"``: 1,495 stays in 54 hospitals, with death and length of stay.
        - ``"mgus2"``: 1,384 patients with monoclonal gammopathy; progression competes with death.
        - ``"nwtco"``: 4,028 children with Wilms' tumour, followed for relapse.
        - ``"rotterdam"``: 2,982 women with breast cancer, followed for recurrence and for death.

    Returns
    -------
    pandas.DataFrame
        A new table with a row for each patient.

    Examples
    --------
    >>> len(cp.datasets.load("gbsg"))
    686
    """
    check_choice("name", name, names())
    with (_find_data_directory() / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype=_DTYPES.get(name))


def _find_data_directory() -> Traversable:
    """Return ``data/`` in a checkout, or ``clinpred.data`` in an installed package."""
    root = Path(__file__).parent.parent
    if (root / "setup.cfg").is_file() and (root / "data" / "medpar.csv").is_file():
        return root / "data"
    return resources.files("clinpred.data")
