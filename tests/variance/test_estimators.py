import numpy as np
import pytest

from clinpred.frames.rows import Weighting
from clinpred.numerics.resampling import create_generators
from clinpred.variance.estimators import ClusterVariance, select_variance_estimator

WEIGHTS = np.array([1.0, 2, 1, 3, 1, 2, 2])
CLUSTERS = np.array([0, 0, 1, 1, 2, 2, 3])
SAMPLING, FREQUENCY = Weighting("w", "sampling"), Weighting("w", "frequency")


@pytest.mark.parametrize(
    ("estimator", "expected"),  # from tests/reference/cluster_variance.R
    [
        (ClusterVariance(WEIGHTS, CLUSTERS), [0.2203427817978, 0.0296728846464, 0.0390996078913]),
        (
            select_variance_estimator(WEIGHTS, SAMPLING),
            [0.1818588811473, -0.0176233109015, 0.0541863935973],
        ),
    ],
)
def test_covariance_of_a_regression_equals_r(estimator, expected):
    x, y = np.array([[1] * 7, [0, 1, 0, 3, 1, 2, 2]]), np.array([1, 4, 2, 8, 5, 7, 3])
    projection = np.linalg.solve(x * WEIGHTS @ x.T, x)
    influence = projection * (y - projection @ (WEIGHTS * y) @ x)
    covariance, root = (
        estimator.compute_covariance(influence),
        estimator.compute_covariance_root(influence),
    )
    assert covariance[np.triu_indices(2)] == pytest.approx(expected, rel=1e-10)
    assert root @ root.T == pytest.approx(covariance)
    assert estimator.compute_variance(influence) == pytest.approx(covariance.diagonal())


def test_variances_equal_a_manual_calculation():
    weights, influence = np.array([1.0, 2, 1]), np.array([3.0, -1, -1])
    assert select_variance_estimator(weights, FREQUENCY).compute_variance(influence) == 9 + 2 + 1
    assert select_variance_estimator(weights, SAMPLING).compute_variance(influence) == 9 + 4 + 1
    clustered = ClusterVariance(weights, np.array([0, 1, 1]))
    assert clustered.compute_variance(influence) == pytest.approx(2 * (9 + 9))
    assert clustered.get_degrees_of_freedom() == 1


def test_sampling_weights_and_robust_exclude_the_model_based_estimator():
    assert select_variance_estimator(WEIGHTS, FREQUENCY).is_model_based
    assert not select_variance_estimator(WEIGHTS, FREQUENCY, robust=True).is_model_based
    assert not select_variance_estimator(WEIGHTS, SAMPLING).is_model_based


def test_replicate_weights_resample_whole_clusters():
    estimator = ClusterVariance(WEIGHTS, CLUSTERS)
    counts = estimator.draw_replicate_weights(create_generators(1, range(20))) / WEIGHTS
    assert (counts[:, :6:2] == counts[:, 1::2]).all()
    assert (counts[:, ::2].sum(1) == 4).all()
