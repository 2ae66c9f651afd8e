"""A trained `moments` network as a scorer for one text."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from avfeat.engines.text import TextStates
from avfeat.errors import AvfeatError
from avfeat.files import PathLike
from avfeat.learning.examples import Inputs
from avfeat.learning.moments.inputs import Cosine, Resemblance, Tile, clip_features, for_presence, text_rows, tiles_of
from avfeat.metrics.moments import MOST_WINDOWS, iou
from avfeat.networks.moments import Moments, all_spans, video_curves
from avfeat.search.results import MATCH, Result
from avfeat.search.scorer import Scorer, moment_of, result_of
from avfeat.store import Video

_LIKELIEST_SPANS = 512
_NO_HIT, _SURE_HIT = 0.4, 0.8  # A guess is worth nothing at the first IoU, and all at the second.
spans_for = lru_cache(maxsize=256)(all_spans)


@dataclass(frozen=True)
class Window:
    """Clips [first, end) of a video."""

    first: int
    end: int
    score: float


class MomentScorer(Scorer):
    """Its moments never overlap. With `overlap`, they may by up to that IoU, as benchmarks' lists of guesses do."""

    exact_times = True

    def __init__(
        self, network: Moments, inputs: Inputs, text: TextStates, weights: Mapping[str, PathLike], overlap: float = 0.0
    ) -> None:
        device = network.trust.device
        self.network, self.inputs, self.device, self.overlap = network.eval(), inputs, device, overlap
        self.text, self.resemblance = text, Resemblance(inputs, weights)
        self.tracks = tuple(inputs.specs)
        probe = network.probe
        row = text_rows([text]).to(device)  # (1, text width)
        if row.shape[1] != len(probe.text_mean):
            raise AvfeatError("This run was trained on text features of another width. Score the store that it knows.")
        predicted = probe.code(row, len(text.embedding))[0] @ probe.weights
        self.asked = probe.asked(predicted, Cosine(inputs, len(text.embedding)).direction(row[0]))

    @torch.no_grad()
    def score(self, video: Video) -> Result:
        features, resemblance = clip_features(self.inputs, video), self.resemblance.logits(video, self.text)
        scores, windows = np.zeros(len(features)), list[Window]()
        for tile in tiles_of(len(features), self.inputs.settings.window):
            saliency, found = self._score_tile(features, resemblance, tile)
            core = slice(int(tile.core_first), int(tile.core_end))
            scores[core] = saliency[core.start - tile.first : core.stop - tile.first]
            windows += [each for each in found if tile.core_first <= (each.first + each.end) / 2 < tile.core_end]
        if not self.overlap:
            windows = _without_overlaps(windows, len(features))
            if self.network.trust < 0.5:
                windows = _joined(windows)
        starts, ends = video.times.T
        moments = [moment_of(video, starts[each.first], ends[each.end - 1], each.score) for each in windows]
        return result_of(video, scores, moments)

    def _score_tile(self, of_video: Tensor, resemblance: Tensor | None, tile: Tile) -> tuple[np.ndarray, list[Window]]:
        """A score for each clip of the tile, and its windows. `of_video` is the whole video's (clips, width)."""
        network = self.network
        features = of_video[tile.first : tile.end].to(self.device)
        clips = len(features)
        spans = spans_for(clips)  # (spans, 2), counted from the tile's start
        matches = features @ self.asked.directions.T  # (clips, MATCHES)
        curves = network.probe.curves(matches, video_curves(features, tile.first, len(of_video)))

        # The tile is a batch of one. The networks' answers are averaged.
        mask = torch.ones(1, clips, dtype=torch.bool, device=self.device)
        span_logits, saliency_logits = network(curves[None], self.asked.hints[None], mask, spans.to(self.device))
        chances = span_logits[:, 0].softmax(-1).mean(0).cpu().numpy()  # (spans,) of being the moment
        saliency = saliency_logits[:, 0].sigmoid().mean(0)  # (clips,)

        guesses = best_guesses(spans.numpy(), chances, self.overlap)
        scores = self._comparable_scores(guesses, for_presence(matches, resemblance, tile))
        windows = [
            Window(tile.first + guess.first, tile.first + guess.end, score)
            for guess, score in zip(guesses, scores.tolist(), strict=True)
        ]
        curve = _chances_inside(spans.numpy(), chances, clips) + (network.trust * saliency).cpu().numpy()
        return curve / curve.max() * scores[0], windows

    def _comparable_scores(self, guesses: list[Window], matches: Tensor) -> np.ndarray:
        """Scores that keep the guesses' order, which is by the chance of a hit here, yet compare across videos.

        Each is the chance that its span shows the query at all, lowered for a less likely hit.
        """
        span_matches = torch.stack([matches[guess.first : guess.end].mean(0) for guess in guesses])
        present = self.network.probe.present(span_matches).cpu().numpy()
        beside_best = np.array([guess.score / guesses[0].score for guess in guesses])
        scores = present * beside_best ** (float(self.network.trust) / 2)
        return np.minimum.accumulate(scores) * 0.999 ** np.arange(len(guesses))  # each below the one before


def _chances_inside(spans: np.ndarray, chances: np.ndarray, clips: int) -> np.ndarray:
    """For each clip, the sum of the chances of the spans that hold it."""
    starting = np.bincount(spans[:, 0], weights=chances, minlength=clips + 1)
    ending = np.bincount(spans[:, 1], weights=chances, minlength=clips + 1)
    return np.cumsum(starting - ending)[:-1].clip(min=0)


def best_guesses(spans: np.ndarray, chances: np.ndarray, overlap: float) -> list[Window]:
    """Up to ten spans. Each has the best expected hit on the moments that the earlier ones would have missed."""
    likeliest = np.argsort(-chances, kind="stable")[:_LIKELIEST_SPANS]
    spans, chances = spans[likeliest], chances[likeliest]
    overlaps = iou(spans.astype(np.float32), spans.astype(np.float32))
    worth = ((overlaps - _NO_HIT) / (_SURE_HIT - _NO_HIT)).clip(0, 1)  # of guessing span i, if j is the moment
    allowed, guesses = np.ones(len(spans), bool), list[Window]()
    while allowed.any() and len(guesses) < MOST_WINDOWS:
        expected = np.where(allowed, worth @ chances, -1)
        best = int(expected.argmax())
        guesses.append(Window(int(spans[best, 0]), int(spans[best, 1]), float(expected[best])))
        chances = chances * (1 - worth[best])  # what is still missed
        allowed &= overlaps[best] <= overlap
    return guesses


def _without_overlaps(windows: list[Window], clips: int) -> list[Window]:
    """Neighbouring tiles' moments may still overlap. The better stays."""
    taken, kept = np.zeros(clips, bool), []
    for window in sorted(windows, key=lambda each: -each.score):
        if not taken[window.first : window.end].any():
            taken[window.first : window.end] = True
            kept.append(window)
    return kept


def _joined(windows: list[Window]) -> list[Window]:
    """Join matches that touch. A network that has seen few queries cannot be trusted to cut between them."""
    joined: list[Window] = []
    for window in sorted(windows, key=lambda each: each.first):
        if joined and joined[-1].end == window.first:
            weaker, stronger = sorted((joined[-1].score, window.score))
            if weaker >= max(MATCH, 0.9 * stronger):
                window = Window(joined.pop().first, window.end, stronger)
        joined.append(window)
    return joined
