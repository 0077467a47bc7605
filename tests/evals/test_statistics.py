import itertools
import random
from statistics import fmean

import pytest

from planloom.errors import InputError
from planloom.evals import pass_at_k, pass_hat_k
from planloom.evals.statistics import interval, percentile
from tests.support.recordings import recording


def test_pass_hat_k_gives_tau_benchs_figures():
    by_task = {}
    for episode in recording("tau-airline/episodes.jsonl"):
        by_task.setdefault(episode["task_id"], []).append(episode["reward"] == 1)

    figures = [round(pass_hat_k(list(by_task.values()), k), 3) for k in (1, 2, 3, 4)]

    assert figures == [0.439, 0.293, 0.235, 0.212]


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_estimates_equal_a_count_over_every_choice_of_k_trials(k):
    dice = random.Random(k)
    trials = [[dice.random() < 0.6 for _ in range(dice.randint(3, 6))] for _ in range(20)]

    for estimate, passes in ((pass_hat_k, all), (pass_at_k, any)):
        counted = fmean(fmean(map(passes, itertools.combinations(task, k))) for task in trials)
        assert estimate(trials, k) == pytest.approx(counted)


@pytest.mark.parametrize(("trials", "k"), [([[True]], 2), ([[True]], 0), ([], 1), ([True, False], 1)])
def test_an_estimate_that_cannot_be_made_is_refused(trials, k):
    with pytest.raises(InputError):
        pass_hat_k(trials, k)


def test_with_one_trial_the_interval_is_wilsons_and_copies_of_it_add_nothing():
    once = [[True]] * 8 + [[False]] * 2

    assert interval(once) == pytest.approx((0.490, 0.943), abs=0.001)
    assert interval([task * 4 for task in once]) == pytest.approx(interval(once))


@pytest.mark.parametrize("likeness", [0.3, 3])
def test_the_interval_covers_the_true_rate_about_95_times_in_100(likeness):
    dice, covered = random.Random(1), 0
    for _ in range(1000):
        chances = [dice.betavariate(2 * likeness, likeness) for _ in range(25)]
        low, high = interval([[dice.random() < chance for _ in range(4)] for chance in chances])
        covered += low <= 2 / 3 <= high

    assert 930 <= covered <= 980


def test_percentiles_go_by_rank():
    assert [percentile(range(100, 0, -1), share) for share in (0.5, 0.95)] == [50, 95]
