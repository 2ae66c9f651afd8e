"""Fitting the probe, and turning the training queries into the curves that the span networks learn from.

A query's curves come from a probe that was fitted without its video. Otherwise they would be far better in training
than on new videos, and the networks would learn to rely on them too much.
"""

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
from avfeat.networks.moments import HINTS, MATCHES, VIDEO_CURVES, Probe, video_curves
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
    """Reads the training videos twice, and keeps only a few numbers per clip and query.

    Those go into tensors that are made beforehand. Small ones made along the way would pin each video's freed
    features in the C heap, and memory would grow with the store.
    """

    def __init__(self, corpus: Corpus, queries: Queries, window: int, resemblance: Resemblance) -> None:
        self.corpus, self.videos, self.probe, self._resemblance = corpus, list(queries), Probe(), resemblance
        self.cases: list[TrainingCase] = []
        self._numbers: dict[str, range] = {}  # of each video's cases
        hints = []
        for video in corpus.store.read_all(self.videos, []):
            own = [case for query, text in queries[video.id] for case in cases_of(video, query, text, window)]
            self._numbers[video.id] = range(len(self.cases), len(self.cases) + len(own))
            self.cases += own
            hints += [_hints(case.windows, video.times) for case in own]
        centred = torch.tensor(hints - np.mean(hints, axis=0), dtype=torch.float32)
        targets = [*self._read_targets(), centred / _spread(centred)]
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

    def _read_targets(self) -> tuple[Tensor, Tensor]:
        """What each text should predict: how its moment differs from the rest of its video, and its scene."""
        width = sum(spec.width for spec in self.corpus.inputs.specs.values())
        contrasts, scenes = torch.empty(2, len(self.cases), width)
        clips_per_video, random = ceil(_CLIPS_FOR_COVARIANCE / len(self.videos)), np.random.default_rng(0)
        sample = torch.zeros(len(self.videos), clips_per_video, width)
        for place, (video, features) in enumerate(self._read("Fitting the probe")):
            chosen = torch.from_numpy(random.permutation(len(features))[:clips_per_video])
            sample[place, : len(chosen)] = features[chosen] - features.mean(0)
            for number in self._numbers[video.id]:
                case = self.cases[number]
                own, target = features[case.tile.first : case.tile.end], case.saliency
                # In a long tile, dividing by the tile's length would make a short moment count for nothing.
                contrasts[number] = (target - target.mean()) @ own / min(len(own), 4 * float(target.sum()) + 1)
                scenes[number] = target @ own / target.sum().clamp(min=1e-6)
        clips = sample.flatten(0, 1)
        covariance = clips.T @ clips
        covariance /= covariance.diagonal().mean().clamp(min=1e-12)
        covariance.diagonal().add_(_SHRINKAGE)
        return torch.cholesky_solve(contrasts.T, torch.linalg.cholesky(covariance)).T, scenes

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
        lengths = [len(case.times) for case in self.cases]

        def per_clip(columns: int) -> tuple[Tensor, ...]:
            return torch.empty(sum(lengths), columns).split(lengths)

        own, of_video, hints = per_clip(MATCHES), per_clip(VIDEO_CURVES), torch.empty(len(lengths), HINTS)
        # The matches by which presence is judged
        for_own = per_clip(MATCHES)
        for_absent = {number: rows for number, rows in enumerate(per_clip(MATCHES)) if number in absent}
        for video, features in self._read("Reading the queries' curves"):
            for number in self._numbers[video.id]:
                case = self.cases[number]
                tile, clips = case.tile, features[case.tile.first : case.tile.end]
                asked = self.probe.asked(self._held_out[number], cosine.direction(self._texts[number]))
                own[number][:] = clips @ asked.directions.T
                of_video[number][:] = video_curves(clips, tile.first, len(features))
                hints[number] = asked.hints
                for_own[number][:] = for_presence(own[number], self._resemblance.logits(video, case.text), tile)
                if (other := absent.get(number)) is not None:
                    asked = self.probe.asked(self._held_out[other], cosine.direction(self._texts[other]))
                    resemblance = self._resemblance.logits(video, self.cases[other].text)
                    for_absent[number][:] = for_presence(clips @ asked.directions.T, resemblance, tile)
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
