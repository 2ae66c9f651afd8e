from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from avfeat.search.moments import likeliest_spans, spans_of
from avfeat.store import Event, Events
from tests.helpers import video


def clips(count, cuts=None, transitions=()):
    made = video("a", {"picture": np.zeros((count, 1))})
    if cuts is None:
        return made
    shots = [Event(start, end) for start, end in pairwise([0, *cuts, 2 * count])]
    return replace(made, own_tracks={"shots": Events(shots, {"transitions": list(transitions)})})


def matches(made, scores, **options):
    return [span for span in spans_of(made, np.array(scores), **options) if span.score >= 0.5]


def test_a_moment_is_the_run_of_matching_clips_and_scores_as_its_best():
    assert matches(clips(8), [0.1, 0.6, 0.9, 0.7, 0.4, 0.1, 0.8, 0.2]) == [(2, 8, 0.9), (12, 14, 0.8)]


@pytest.mark.parametrize(
    ("cuts", "transitions", "expected"),
    [
        ([2.6, 7.3], [], [(2.6, 7.3, 0.9)]),  # trimmed to its shot
        ([1.4, 8.8], [], [(1.4, 8.8, 0.9)]),  # the rest of the shot was never looked at, so it is taken too
        ([0.5, 9.5], [], [(2, 8, 0.9)]),  # the clips on either side are in the shot, and do not match
        ([2.6, 5.5, 7.3], [], [(2.6, 5.5, 0.9), (5.5, 7.3, 0.7)]),
        ([2.4, 7.3], [(2.0, 2.8)], [(2.8, 7.3, 0.9)]),  # clear of a dissolve
        ([4.4, 7.3], [(0.2, 1.0)], [(4.4, 7.3, 0.9), (2, 4.4, 0.8)]),  # An opening fade joins no shots.
    ],
)
def test_moments_stay_within_their_shots(cuts, transitions, expected):
    assert matches(clips(5, cuts, transitions), [0.1, 0.8, 0.9, 0.7, 0.1]) == expected


@pytest.mark.parametrize("scores", [[0.9, 0.8, 0.7], [0.2, 0.2, 0.9]])
def test_a_short_last_clip_is_never_a_moment_by_itself(scores):
    made = clips(3)
    made.times[-1, 1] = 4.3
    (span,) = matches(made, scores, most_seconds=4)
    assert span.end == 4.3 and span.start <= 2


@given(st.lists(st.floats(0.001, 1), min_size=1, max_size=30), st.sets(st.integers(1, 599), max_size=8))
def test_moments_never_overlap_or_cross_a_cut_and_the_best_clip_leads(scores, tenths):
    cuts = sorted(tenth / 10 for tenth in tenths if tenth < 20 * len(scores))
    spans = spans_of(clips(len(scores), cuts), np.array(scores))
    assert spans[0].score == max(scores)
    assert all(one.end <= other.start for one, other in pairwise(sorted(spans)))
    assert all(span.start < span.end and not any(span.start < cut < span.end for cut in cuts) for span in spans)


@pytest.mark.parametrize("seed", range(5))
def test_the_likeliest_span_has_the_largest_sum_of_all_spans(seed):
    values = np.random.default_rng(seed).normal(size=25)
    curve = gaussian_filter1d(values, 1, mode="nearest", truncate=3)
    gains = (curve - curve.mean()) / curve.std() - 0.4
    first, stop = max(combinations(range(26), 2), key=lambda ends: gains[slice(*ends)].sum())
    assert likeliest_spans(clips(25).times, values)[0][:2] == (2 * first, 2 * stop)
