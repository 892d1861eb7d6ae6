import numpy as np
import pytest
from scipy.special import expit

from feasible_mass.research.study import toy
from feasible_mass.research.study.threshold import threshold_test

DOSES, LENGTHS = np.linspace(0, 1, 9), np.tile([5, 20], 100)[:, None]
CURVES = {
    "flat": 0.5 + 0 * LENGTHS * DOSES,
    "independent risks": 0.7 * (1 - 0.3 * DOSES) ** LENGTHS,
    "fatal risks": 0.9 * (1 - DOSES) ** LENGTHS,
    "a step whatever the length": 0.8 * (DOSES < 0.45) + 0 * LENGTHS,
    "critical": 0.9 * expit((0.45 - DOSES) * LENGTHS**1.5),
}


@pytest.mark.parametrize("name", CURVES)
def test_only_a_fall_that_sharpens_with_length_is_a_threshold(name):
    rng, clusters, claims = np.random.default_rng(0), list(map(str, range(len(LENGTHS)))), 0
    for _ in range(8):
        outcomes = (rng.random(CURVES[name].shape) < CURVES[name]).astype(float)
        claims += threshold_test(DOSES, outcomes, LENGTHS[:, 0] > 10, clusters).threshold
    assert claims >= 6 if name == "critical" else claims <= 1


@pytest.mark.parametrize("coupling", [0, 0.3])
def test_under_random_masks_mean_z_is_the_share_left(coupling):
    z = np.exp(toy.Toy(coupling).log_z(0.8, 100, np.random.default_rng(0)))
    assert z.mean() == pytest.approx(0.2, abs=0.01)


def test_the_map_has_two_fixed_points_only_above_a_gain_of_four():
    fractions = np.linspace(0.01, 0.99, 981)

    def gap(gain):
        return (toy.mean_field(gain, fractions, 1) - toy.mean_field(gain, fractions, 0)).max()

    assert gap(3.8) < 1e-6 and gap(4.2) > 0.1


def test_the_knee_of_a_logarithm_is_where_its_slope_is_the_chords():
    x = np.linspace(0, 0.99, 2000)
    assert toy.knee(x, -np.log1p(-x)) == pytest.approx(1 - 0.99 / np.log(100), abs=1e-3)
