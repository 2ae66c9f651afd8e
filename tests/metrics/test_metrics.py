import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

from avfeat.metrics import figures, labels, moments, qvhighlights, tvsum, youtube
from avfeat.metrics.blind import Blind
from avfeat.metrics.figures import Case
from avfeat.metrics.ranking import trapezoid_ap

clips = st.lists(st.tuples(st.booleans(), st.integers(-2, 3)), min_size=1, max_size=12)  # few values, so many ties


@pytest.mark.parametrize(
    ("hits", "expected"), [("10000", 1), ("01000", 0.25), ("00000", 0), ("10100", (1 + (1 / 2 + 2 / 3) / 2) / 2)]
)
def test_trapezoid_examples(hits, expected):
    assert trapezoid_ap(np.array([[hit == "1" for hit in hits]]), -np.arange(5.0)[None]) == pytest.approx([expected])


@given(clips, st.sampled_from([None, 5]))
def test_trapezoid_is_the_area_walked_rank_by_rank(pairs, top):
    ranked = [hit for hit, _ in sorted(pairs, key=lambda pair: -pair[1])][:top]
    area, found, before = 0, 0, 1
    for rank, hit in enumerate(ranked, 1):
        found += hit
        area, before = area + hit / max(sum(ranked), 1) * (before + found / rank) / 2, found / rank
    positive, scores = np.array(pairs).T
    assert trapezoid_ap(positive[None] > 0, scores[None], top) == pytest.approx([area])


@given(clips, st.integers(-2, 2))
def test_qvhighlights_ap_against_scikit_learns_curve(pairs, extra):
    positive, scores = np.array(pairs).T
    scores = np.append(scores, [9] * extra) if extra >= 0 else scores[: max(len(scores) + extra, 1)]
    expected = 0
    if positive.any():
        precision, recall, _ = precision_recall_curve(positive, np.pad(scores, (0, 2))[: len(positive)])
        expected = np.maximum.accumulate(precision)[np.flatnonzero(np.diff(recall))].mean()
    assert qvhighlights.interpolated_ap(positive[None] > 0, scores[None]) == pytest.approx([expected])


def test_hit_at_1_takes_the_first_best_and_misses_past_the_end():
    positive = np.array([[False, True, False], [False, False, False]])
    assert qvhighlights.hit_at_1(positive, np.array([[0, 2, 2, 0], [2, 2, 0, 0], [0, 1, 0, 3]])).tolist() == [1, 0, 0]


def test_tvsums_two_label_rules_and_correlations():
    ratings = np.array([[1, 2, 2, 2, 5]])
    assert tvsum.top_half(ratings).tolist() == [[False, True, False, False, True]]
    assert tvsum.above_median(ratings).tolist() == [[False, False, False, False, True]]
    tau, rho = (
        metric.measure(np.array([[1, 2, 3, 4], [2, 2, 2, 2]]), np.array([[0.1, 0.3, 0.2, 0.4]]))[0]
        for metric in tvsum.METRICS[2:]
    )
    assert (tau, rho) == pytest.approx((4 / 6 / 2, 0.8 / 2))


@pytest.mark.parametrize(
    "metric",
    [*youtube.METRICS, *tvsum.METRICS, *qvhighlights.METRICS[:2]],
    ids=lambda m: m.name,
)
def test_chance_is_the_mean_over_all_rankings(metric):
    case = Case("v", "", np.array([[4, 0, 0, 3, 0]]))
    exact = metric.scale * metric.measure(case.ratings, np.array(list(itertools.permutations(range(5))))).mean()
    assert figures.chance(metric, [case] * 10) == pytest.approx(exact, abs=0.006 * metric.scale)


def test_topics_weigh_alike_and_the_interval_is_the_usual_one():
    cases = [Case(str(n), "big" if n else "small", np.zeros(1)) for n in range(4)]
    assert figures.mean(cases, np.array([1.0, 0, 0, 0])) == pytest.approx(0.5)
    values = np.random.default_rng(0).normal(50, 10, 400)
    found = figures.estimate([Case(str(n), "", np.zeros(1)) for n in range(400)], values)
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * values.std() / 20, rel=0.1)
    twice = figures.estimate([Case(str(n // 2), "", np.zeros(1)) for n in range(800)], values.repeat(2))
    assert (twice.low, twice.high) == pytest.approx((found.low, found.high))  # A video's queries are drawn together.


def test_moment_metrics_worked_by_hand():
    true = np.array([[0.0, 10], [20, 40]])
    # By score: a miss, IoU 0.8 with the first, the first again, and IoU 0.6 with the second.
    listed = np.array([[0, 8, 0.8], [50, 60, 0.9], [0, 10, 0.7], [20, 32, 0.6]])
    found = {metric.name: metric.measure(metric.counted(true), listed) for metric in moments.IN_DETAIL[:-1]}
    assert (found["R1@0.5"], found["R1@0.7"]) == (1, 1)  # The first listed counts, whatever its score.
    assert (found["Moment mAP@0.5"], found["Moment mAP@0.75"]) == pytest.approx(((1 / 2 + 2 / 4) / 2, 1 / 2 / 2))
    assert found["Moment mAP"] == pytest.approx((3 * 0.5 + 4 * 0.25 + 3 / 3 / 2) / 10)
    assert found["Moment mAP, short"] == pytest.approx((7 / 2 + 3 / 3) / 10)
    assert found["Moment mAP, middle"] == pytest.approx(3 / 4 / 10)
    eleventh = np.array([*[[50, 60, 0.1]] * 10, [0, 10, 1]])
    assert (moments.average_precision(true, eleventh), moments.average_precision(true, np.zeros((0, 3)))) == (0, 0)


def test_the_blind_baseline_follows_what_is_usual_at_each_length():
    blind = Blind(np.repeat([[0.0, 5], [60, 100]], 600, axis=0), np.repeat([20.0, 100], 600))
    np.testing.assert_allclose([blind.predict(20)[0, :2], blind.predict(110)[0, :2]], [[0, 5], [66, 110]], rtol=0.05)


def test_the_chance_level_of_a_very_long_video_takes_few_rankings():
    shapes, (metric,) = [], labels.METRICS

    def measure(ratings, scores):
        shapes.append(scores.shape)
        return metric.measure(ratings, scores[:4])

    quarter_positive = figures.Case("a", "", (np.arange(20_000) % 4 == 0)[None].astype(float))
    assert figures.chance(replace(metric, measure=measure), [quarter_positive]) == pytest.approx(25, abs=0.5)
    assert shapes == [(100, 20_000)]
