"""From labelled spans of time to a training target for each clip."""

import numpy as np
from msgspec import structs

from avfeat.store.labels import Labels, Query

_BEST_RATING = 4


def span_target(times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The mean over each clip of the score at each instant, from (clips, 2) times and (n, 3) start, end and score.

    Where spans overlap the best score counts, unless a span with a score of 0 is shorter than all the others there.
    A span shorter than a clip counts in full for the clip that holds its middle.
    """
    short = spans[:, 1] - spans[:, 0] < np.diff(times).max() - 1e-9
    target = _mean_score(times, spans[~short])
    middles, scores = spans[short, :2].mean(axis=1), spans[short, 2]
    order = np.argsort(middles)
    first, last = np.searchsorted(middles[order], times).T
    last[-1] = len(middles)  # The last clip also takes the remainder that makes no clip.
    for clip in np.flatnonzero(last > first):
        best = scores[order[first[clip] : last[clip]]].max()
        target[clip] = max(target[clip], best) if best > 0 else 0.0
    return target


def window_target(times: np.ndarray, windows: list[tuple[float, float]]) -> np.ndarray:
    """The share of each clip that the windows cover. Those without a length cover nothing."""
    return span_target(times, np.reshape([(start, end, 1.0) for start, end in windows if end > start], (-1, 3)))


def query_target(times: np.ndarray, query: Query) -> np.ndarray:
    """The mean rating from 0 to 1, or without ratings the share within the windows. NaN if the labels are withheld."""
    if query.ratings:
        return np.mean(query.ratings, axis=0) / _BEST_RATING
    return window_target(times, query.windows) if query.windows else np.full(len(times), np.nan)


def fit_to_video(labels: Labels, seconds: float) -> Labels:
    """Cut the queries' windows to the video. One that lies outside it, or runs backwards, is left with no length."""

    def cut(start: float, end: float) -> tuple[float, float]:
        return min(start, seconds), min(max(start, end), seconds)

    queries = [structs.replace(query, windows=[cut(*each) for each in query.windows]) for query in labels.queries]
    return structs.replace(labels, queries=queries, seconds=seconds)


def _mean_score(times: np.ndarray, spans: np.ndarray) -> np.ndarray:
    # Between neighbouring edges the score is constant. Its running integral gives each clip's mean.
    edges = np.unique(np.concatenate([times.ravel(), spans[:, :2].ravel()]))
    ranges, lengths = np.searchsorted(edges, spans[:, :2]), spans[:, 1] - spans[:, 0]
    pieces, kept = len(edges) - 1, spans[:, 2] > 0
    score = _largest_over(ranges[kept], spans[kept, 2], pieces).clip(min=0)
    if not kept.all():
        shortest_kept = -_largest_over(ranges[kept], -lengths[kept], pieces)
        shortest_rejected = -_largest_over(ranges[~kept], -lengths[~kept], pieces)
        score[shortest_rejected < shortest_kept - 1e-9] = 0
    integral = np.concatenate([[0], np.cumsum(score * np.diff(edges))])
    means = np.diff(integral[np.searchsorted(edges, times)]) / np.diff(times)
    return means[:, 0].round(9)


def _largest_over(ranges: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """For each of `size` places, the largest value among the [first, last) ranges that hold it, or minus infinity.

    Any range is two overlapping blocks whose length is a power of two, and a block is two blocks of half its length.
    So values pass down from the longest blocks to single places, in n log n steps however long the ranges are.
    """
    largest = np.full(size, -np.inf)
    levels = np.log2(np.diff(ranges)[:, 0]).astype(int)
    for level in range(levels.max(initial=0), -1, -1):
        block, own = 1 << level, levels == level
        largest[block:] = np.maximum(largest[block:], largest[: size - block])
        np.maximum.at(largest, ranges[own, 0], values[own])
        np.maximum.at(largest, ranges[own, 1] - block, values[own])
    return largest
