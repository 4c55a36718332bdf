"""Several calibration curves on one plot."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.axes import Axes

from clinpred.metrics.calibration.curve import CalibrationCurve
lazy from clinpred.plots.overlays import overlay_calibration


def plot_curves(curves: Mapping[str, CalibrationCurve], ax: Axes | None) -> Axes:
    """Draw each curve over the middle 99% of its predictions, or its grouped points."""
    tables = {
        name: curve.to_frame()
        if curve.band is None
        else curve.at(np.linspace(curve.centiles[1], curve.centiles[-2], 200))
        for name, curve in curves.items()
    }
    outcome = next(iter(curves.values())).predictions.outcome
    horizon, *other_horizons = {curve.predictions.horizon for curve in curves.values()}
    label = outcome.describe_prediction(None if other_horizons else horizon)
    return overlay_calibration(tables, label, ax)
