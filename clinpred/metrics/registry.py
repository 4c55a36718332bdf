"""Every metric by name, in the order of a result's table."""

from clinpred.families.target import Target
from clinpred.metrics.accuracy import measures as accuracy
from clinpred.metrics.base import Metric
from clinpred.metrics.calibration import measures as calibration
from clinpred.metrics.discrimination import measures as discrimination

METRICS: dict[str, Metric] = {
    member.name: member()
    for module in (discrimination, calibration, accuracy)
    for member in vars(module).values()
    if isinstance(member, type) and issubclass(member, Metric) and hasattr(member, "name")
}


def select_metrics(target: Target) -> dict[str, Metric]:
    """Return the metrics that apply to ``target``, by name."""
    return {name: metric for name, metric in METRICS.items() if target in metric.targets}
