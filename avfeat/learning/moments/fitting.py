"""Fitting the probe, and turning the training queries into the curves that the span networks learn from.

A query's curves come from a probe that was fitted without its video. Otherwise they would be far better in training
than on new videos, and the networks would learn to rely on them too much.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from torch import Tensor

from avfeat.engines.text import TextStates
from avfeat.files import key_of
from avfeat.learning.examples import Corpus
from avfeat.learning.moments.cases import TrainingCase, cases_of
from avfeat.learning.moments.inputs import Cosine, Resemblance, clip_features, for_presence, text_rows
from avfeat.learning.moments.presence import fit_presence
from avfeat.learning.moments.ridge import ridge
from avfeat.networks.moments import Probe, video_curves
from avfeat.observer import Progress
from avfeat.store import Video
from avfeat.store.labels import Query

Queries = Mapping[str, Sequence[tuple[Query, TextStates]]]  # by video
_FOLDS = 5
_CLIPS_FOR_COVARIANCE = 8192
_SHRINKAGE = 10.0  # of the covariance towards its mean variance; full whitening would amplify noise


@dataclass(frozen=True)
class Sample:
    """A case as the span networks see it."""

    case: TrainingCase
    curves: Tensor
    hints: Tensor


class ProbeFit:
    """Reads the training videos twice, and keeps only a few numbers per clip and query."""

    def __init__(self, corpus: Corpus, queries: Queries, window: int, resemblance: Resemblance) -> None:
        self.corpus, self.videos, self.probe, self._resemblance = corpus, list(queries), Probe(), resemblance
        self.cases: list[TrainingCase] = []
        targets = self._read_targets(queries, window)
        self._texts = text_rows([case.text for case in self.cases])
        self._embedding_width = len(self.cases[0].text.embedding)
        fold_of = {video: place % _FOLDS for place, video in enumerate(sorted(self.videos, key=key_of))}
        self._folds = torch.tensor([fold_of[case.video] for case in self.cases])
        self._held_out = self._solve(targets)
        self.samples = self._read_curves()

    def _read(self, task: str) -> Iterator[tuple[Video, Tensor]]:
        with Progress(task, len(self.videos)) as progress:
            for done, video in enumerate(self.corpus.store.read_all(self.videos, self.corpus.inputs.specs), 1):
                yield video, clip_features(self.corpus.inputs, video)
                progress.update(done, f"{done}/{len(self.videos)} videos")

    def _read_targets(self, queries: Queries, window: int) -> list[Tensor]:
        """What each text should predict: how its moment differs from the rest of its video, its scene, and hints."""
        contrasts, scenes, hints, sample = [], [], [], []
        clips_per_video, random = ceil(_CLIPS_FOR_COVARIANCE / len(self.videos)), np.random.default_rng(0)
        for video, features in self._read("Fitting the probe"):
            chosen = torch.from_numpy(random.permutation(len(features))[:clips_per_video])
            sample.append(features[chosen] - features.mean(0))
            for query, text in queries[video.id]:
                for case in cases_of(video, query, text, window):
                    own, target = features[case.tile.first : case.tile.end], case.saliency
                    # In a long tile, dividing by the tile's length would make a short moment count for nothing.
                    contrasts.append((target - target.mean()) @ own / min(len(own), 4 * float(target.sum()) + 1))
                    scenes.append(target @ own / target.sum().clamp(min=1e-6))
                    hints.append(_hints(case.windows, video.times))
                    self.cases.append(case)
        clips = torch.cat(sample)
        covariance = clips.T @ clips
        covariance /= covariance.diagonal().mean().clamp(min=1e-12)
        covariance.diagonal().add_(_SHRINKAGE)
        whitened = torch.cholesky_solve(torch.stack(contrasts).T, torch.linalg.cholesky(covariance)).T
        standardised = torch.tensor(hints, dtype=torch.float32)
        standardised = (standardised - standardised.mean(0)) / _spread(standardised - standardised.mean(0))
        return [whitened, torch.stack(scenes), standardised]

    def _solve(self, targets: list[Tensor]) -> Tensor:
        self.probe.text_mean = self._texts.mean(0)
        code = self.probe.code(self._texts, self._embedding_width)
        fits = [ridge(code, target, self._folds) for target in targets]
        self.probe.weights = torch.cat([fit.weights for fit in fits], 1)
        self.probe.hint_scales = (code @ fits[-1].weights).square().mean(0).sqrt().clamp(min=0.1)
        # How strongly the finished probe matches the moments that it was fitted to. With few queries that is far
        # more than any held-out match, and scales taken from those alone would turn every faint likeness into one.
        scenes = targets[1]
        fitted = [((scenes @ fit.weights.T) * code).sum(1).mean() for fit in fits[:2]]
        self._least_scales = torch.tensor([0, *fitted]) / 2
        return torch.cat([fit.held_out for fit in fits], 1)

    def _read_curves(self) -> list[Sample]:
        cosine, absent = Cosine(self.corpus.inputs, self._embedding_width), self._absent_queries()
        numbers = defaultdict(list)
        for number, case in enumerate(self.cases):
            numbers[case.video].append(number)
        own, of_video, hints = [], [], []
        for_own, for_absent = [], {}  # the matches by which presence is judged
        for video, features in self._read("Reading the queries' curves"):
            for number in numbers[video.id]:
                case = self.cases[number]
                tile, clips = case.tile, features[case.tile.first : case.tile.end]
                asked = self.probe.asked(self._held_out[number], cosine.direction(self._texts[number]))
                own.append(clips @ asked.directions.T)
                of_video.append(video_curves(clips, tile.first, len(features)))
                hints.append(asked.hints)
                for_own.append(for_presence(own[-1], self._resemblance.logits(video, case.text), tile))
                if (other := absent.get(number)) is not None:
                    asked = self.probe.asked(self._held_out[other], cosine.direction(self._texts[other]))
                    resemblance = self._resemblance.logits(video, self.cases[other].text)
                    for_absent[number] = for_presence(clips @ asked.directions.T, resemblance, tile)
        within = _spread(torch.cat([matches - matches.mean(0) for matches in own]))
        overall = _spread(torch.cat([*for_own, *for_absent.values()])).maximum(self._least_scales)
        if self._resemblance.available:
            overall[0] = 1  # It is a logit already.
        self.probe.match_scales = torch.stack([within, overall])
        self.probe.presence = fit_presence(
            self.cases,
            own=[matches / overall for matches in for_own],
            other={number: matches / overall for number, matches in for_absent.items()},
            by_resemblance=self._resemblance.available,
        )
        parts = zip(self.cases, own, of_video, hints, strict=True)
        return [Sample(case, self.probe.curves(matches, curves), hint) for case, matches, curves, hint in parts]

    def _absent_queries(self) -> dict[int, int]:
        """For each case, one of the same fold whose text is not said of its video, if there is any."""
        absent, random = {}, np.random.default_rng(0)
        for fold in self._folds.unique():
            numbers = torch.nonzero(self._folds == fold)[:, 0].numpy()
            for number in numbers.tolist():
                said = {query.text for query in self.corpus.labels[self.cases[number].video].queries}
                tries = random.choice(numbers, 8).tolist()
                if unsaid := [each for each in tries if self.cases[each].query.text not in said]:
                    absent[number] = unsaid[0]
        return absent


def _hints(windows: np.ndarray, times: np.ndarray) -> list[float]:
    clip_seconds, seconds = times[0, 1] - times[0, 0], times[-1, 1]
    starts, ends = windows.T
    return [
        np.log((ends - starts) / clip_seconds + 0.5).mean(),
        windows.mean() / seconds,
        (starts < clip_seconds).mean(),
        (ends > seconds - 1.5 * clip_seconds).mean(),
    ]


def _spread(rows: Tensor) -> Tensor:
    """Each column's root mean square. A column of zeros gives 1, so that dividing by it does no harm."""
    spread = rows.square().mean(0).sqrt()
    return torch.where(spread > 1e-9, spread, 1.0)
