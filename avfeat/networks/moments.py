"""Moment retrieval: a linear probe turns clips and a query into a few curves, and small networks score every span.

The wide inputs meet only the probe, which is solved in closed form, so a few thousand queries are enough to train on.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avfeat.networks.clips import Shape

HINTS = 4  # what the text alone suggests: the moment's log length, its middle, and whether it opens or ends the video
MATCHES = 3  # a clip against the query: by cosine, by the contrast probe, and by the scene probe
_QUERY_CURVES, _CHANGE_RADII, _PLACES = 4, (1, 2, 4), 4
VIDEO_CURVES = len(_CHANGE_RADII) + 1 + _PLACES
_CURVES = _QUERY_CURVES + VIDEO_CURVES
_MOST_SPREADS = 6.0  # A text that was trained on matches far more strongly than the held-out ones that set the scales.
_EVERY_LENGTH_UP_TO, _LENGTH_GROWTH = 32, 1.04  # in clips


class Asked(NamedTuple):
    """A query, as the probe reads it."""

    directions: Tensor  # (MATCHES, feature width): a clip's matches are its products with these
    hints: Tensor  # (HINTS,)


class Probe(nn.Module):
    """Linear maps from a text to directions among the clips' features. Fitting sets them, and their sizes."""

    text_mean: Tensor  # (text width,)
    weights: Tensor  # (text width + 1, 2 * feature width + HINTS)
    match_scales: Tensor  # (2, MATCHES): the matches' spread within a video, and over all videos
    hint_scales: Tensor
    presence: Tensor  # (MATCHES + 1,): a logistic regression from a span's matches to whether it shows the query

    def __init__(self) -> None:
        super().__init__()
        for name in ("text_mean", "weights", "match_scales", "hint_scales", "presence"):
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_saved_sizes)

    def code(self, texts: Tensor, embedding_width: int) -> Tensor:
        """From (n, text width) embeddings and mean tokens: each part centred and of unit length, and a constant."""
        centred = texts - self.text_mean
        parts = (F.normalize(part, dim=1) for part in (centred[:, :embedding_width], centred[:, embedding_width:]))
        return torch.cat([*parts, torch.full_like(texts[:, :1], 0.7)], 1) / 2**0.5

    def asked(self, predicted: Tensor, cosine_direction: Tensor) -> Asked:
        """From one text's `code @ weights`."""
        directions = torch.cat([cosine_direction[None], predicted[:-HINTS].view(2, -1)])
        return Asked(directions, predicted[-HINTS:] / self.hint_scales)

    def curves(self, matches: Tensor, of_video: Tensor) -> Tensor:
        """(clips, _CURVES), from (clips, MATCHES) and `video_curves`. Only differences within the video count."""
        centred = (matches - matches.mean(0))[:, :2]
        standardised = centred / centred.square().mean(0).sqrt().clamp(min=1e-9)
        scaled = (centred / self.match_scales[0, :2]).clamp(-_MOST_SPREADS, _MOST_SPREADS)
        return torch.cat([scaled, standardised, of_video], 1)

    def present(self, span_matches: Tensor) -> Tensor:
        """The probability that a span with these (..., MATCHES) mean matches shows the query, in any video."""
        scaled = (span_matches / self.match_scales[1]).clamp(-_MOST_SPREADS, _MOST_SPREADS)
        return torch.sigmoid(scaled @ self.presence[:-1] + self.presence[-1])


def video_curves(features: Tensor, first: int, total: int) -> Tensor:
    """What owes nothing to the query: how much each clip's start changes the picture, how unusual it is, and its place.

    `features` are those of consecutive clips, from clip `first` of a video of `total`.
    """
    count, centred = len(features), features - features.mean(0)
    sums, clip = F.pad(centred.cumsum(0), (0, 0, 1, 0)), torch.arange(count, device=features.device)
    signals = []
    for radius in _CHANGE_RADII:
        start, end = (clip - radius).clamp(min=0), (clip + radius).clamp(max=count)
        before = (sums[:-1] - sums[start]) / (clip - start).clamp(min=1)[:, None]
        after = (sums[end] - sums[:-1]) / (end - clip)[:, None]
        signals.append((after - before).norm(dim=1) * (clip > 0))
    stacked = torch.stack([*signals, centred.norm(dim=1)], 1)
    place = (first + clip).float()
    near_start, near_end = torch.exp(-place / 2), torch.exp((place + 1 - total) / 2)
    places = [(place + 0.5) / total * 2 - 1, near_start, near_end, torch.full_like(place, count / 30).log()]
    return torch.cat([stacked / stacked.mean(0).clamp(min=1e-6) - 1, torch.stack(places, 1)], 1)


def all_spans(clips: int) -> Tensor:
    """(spans, 2) first clip, and one past the last. Long spans come in steps of 4%, so their number grows slowly."""
    lengths = [1]
    while lengths[-1] < clips:
        grown = int(lengths[-1] * _LENGTH_GROWTH) if lengths[-1] >= _EVERY_LENGTH_UP_TO else 0
        lengths.append(min(max(lengths[-1] + 1, grown), clips))
    starts = torch.arange(clips)[:, None].expand(-1, len(lengths))
    spans = torch.stack([starts, starts + torch.tensor(lengths)], -1)
    return spans[spans[..., 1] <= clips]


class SpanNetwork(nn.Module):
    """A span's logit is its curves' sum over root length, as without training, plus a learned correction."""

    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.curve_weights = nn.Parameter(torch.tensor([0.02, 0.1, 0.4, 0.1]))
        self.first = nn.Conv1d(_CURVES + HINTS, width, 3, padding=1)
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 3, padding=step, dilation=step) for step in (1, 2, 4))
        self.dropout = nn.Dropout(dropout)
        self.roles = nn.Linear(width, 3 * inner)  # a clip as a span's start, as its end, and inside it
        self.saliency = nn.Linear(width, 1)
        self.length, self.hints = nn.Linear(3, inner), nn.Linear(HINTS, inner)
        self.correction = nn.Linear(inner, 1)
        nn.init.zeros_(self.correction.weight)

    def forward(
        self, curves: Tensor, hints: Tensor, mask: Tensor, spans: Tensor, trust: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Logits for (videos, spans), and of saliency for (videos, clips)."""
        inputs = torch.cat([curves, hints[:, None].expand(-1, curves.shape[1], -1)], -1) * mask[..., None]
        states = self.first(inputs.mT)
        for layer in self.layers:
            states = states + layer(self.dropout(F.gelu(states)) * mask[:, None])
        states = F.gelu(states.mT)
        as_start, as_end, inside = self.roles(states).chunk(3, -1)
        first, end = spans.T
        clips = (end - first).float()

        def summed(values: Tensor) -> Tensor:
            sums = F.pad(values.cumsum(1), (0, 0, 1, 0))
            return sums.index_select(1, end) - sums.index_select(1, first)

        log_length = clips.log() - 2
        length = self.length(torch.stack([log_length, log_length**2, (clips / 8).clamp(max=4) - 1], -1))
        edges = (as_start + self.hints(hints)[:, None]).index_select(1, first) + as_end.index_select(1, end - 1)
        correction = self.correction(F.relu(edges + summed(inside) / clips[:, None] + length))[..., 0]
        plain = summed((curves[..., :_QUERY_CURVES] @ self.curve_weights.abs())[..., None])[..., 0] / clips.sqrt()
        logits = plain + 3 * trust * correction
        return logits.masked_fill(~mask[:, end - 1], -1e4), self.saliency(states)[..., 0]


class Moments(nn.Module):
    trust: Tensor  # in the learned corrections, from 0 with no training queries to 1 with thousands

    def __init__(self, shape: Shape, width: int, inner: int, dropout: float, members: int) -> None:
        super().__init__()
        if members < 1:
            raise ValueError("members must be 1 or more")
        self.probe = Probe()
        self.members = nn.ModuleList(SpanNetwork(width, inner, dropout) for _ in range(members))
        self.register_buffer("trust", torch.zeros(()))

    def forward(self, curves: Tensor, hints: Tensor, mask: Tensor, spans: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's logits: (members, videos, spans), and of saliency (members, videos, clips)."""
        logits, saliency = zip(
            *(member(curves, hints, mask, spans, self.trust) for member in self.members), strict=True
        )
        return torch.stack(logits), torch.stack(saliency)


def _take_saved_sizes(probe: nn.Module, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    for name, buffer in list(probe.named_buffers()):
        if prefix + name in state:
            setattr(probe, name, buffer.new_empty(state[prefix + name].shape))
