"""Where exactly a cut begins and ends.

Every frame has a worth per second, and every edge between frames has a cost. The cut is the pair of edges with the
most worth between them, less their costs, that breaks no rule. A second of the best matching footage is worth 1.

An inspection of n frames has n + 1 edges, which are times in seconds. A span is a row of (start, end).
"""

from dataclasses import dataclass

import numpy as np

from avfeat.highlights.inspection import ENVELOPE_RATE, Inspection
from avfeat.highlights.speech import Speech
from avfeat.subtitles import sentences

FRAGMENT_SECONDS = 0.6  # A cut holds at least this much of its first and last shots.

# What a second that does not match is worth
_HANDLE_WORTH = 0.2  # just beside the match
_SAME_SHOT_WORTH = -0.4
_OTHER_SHOT_WORTH = -2.0
_OVERTIME_COST = 1.3  # per second past the target
_SHORT_SHOT_COST = 4.0  # for a whole shot that is too short to see

# What an edge costs, by where it lies
_SHOT_EDGE_BONUS = 0.6
_TRANSITION_COST = 6.0  # in a fade or a dissolve
_FAINT_FRAME_COST, _FAINT_SHARE = 3.0, 0.45
_MID_SENTENCE_COST = 30.0
_PAUSE_DISCOUNT = 10.0  # off that, in a pause between the sentence's words
_VOICE_COST = 4.0
_CLOSE_TO_WORD_COST = 1.0

_LEAD_SECONDS, _TAIL_SECONDS = 0.2, 0.35  # around speech, since words' times are rough
_WORD_SLACK = 0.021  # half a frame: two words with no pause between them may still be parted
_UNSURE_SECONDS = 0.3  # So near the end of what was seen, a shot boundary may have been missed.
_SHORT_SHOT_SECONDS, _FLICKER_SECONDS = 0.42, 0.25
_MOST_OTHER_SHOTS, _MOST_OTHER_SHOTS_IF_SHORT = 0.25, 0.4  # as shares of the cut
_MOST_EDGES = 1200  # the most starts that are tried, and the most ends


@dataclass(frozen=True)
class Wanted:
    """What is asked of one cut. Arrays have one value per inspected frame."""

    worth: np.ndarray  # above 0 where the frame matches
    flawed: np.ndarray
    barred: np.ndarray  # the reel has it already
    shortest: float
    target: float  # It may last longer for the sake of a sentence,
    longest: float  # but never longer than this.
    handles: float
    any_shot: bool  # whether its handles may reach into shots that do not match
    keep: tuple[float, float] | None = None  # a span that it must hold


def trim(seen: Inspection, speech: Speech, wanted: Wanted) -> tuple[float, float] | None:
    """The best start and end; None if no clean cut holds enough of the match."""
    edges = seen.edges
    frame_seconds = np.diff(edges)
    matched = wanted.worth > 0
    if not matched.any():
        return None
    own_shot = np.isin(seen.shots, seen.shots[matched]) | wanted.any_shot  # frames in a shot that has a match
    worth = np.where(own_shot, _SAME_SHOT_WORTH, _OTHER_SHOT_WORTH)
    worth[own_shot & _near(seen.middles, matched, wanted.handles)] = _HANDLE_WORTH
    worth[matched] = wanted.worth[matched]
    shot_seconds = np.bincount(seen.shots, frame_seconds)[seen.shots]  # how long each frame's shot lasts
    worth -= np.where(shot_seconds < _SHORT_SHOT_SECONDS, _SHORT_SHOT_COST / shot_seconds, 0)
    # A brief flaw, such as a camera's flash, may stay.
    flawed = wanted.flawed & (_run_seconds(wanted.flawed, frame_seconds) >= _FLICKER_SECONDS)

    # Every pair is judged at once: a column of edges to start at, against a row of edges to end at.
    start_costs, end_costs = _edge_costs(seen, speech, wanted)
    starts = _edges_to_try(start_costs)[:, None]
    ends = _edges_to_try(end_costs)[None, :]

    def total(per_second: np.ndarray) -> np.ndarray:
        """(starts, ends): the sum over each possible cut."""
        sums = np.concatenate([[0], np.cumsum(per_second * frame_seconds)])
        return sums[ends] - sums[starts]

    seconds = edges[ends] - edges[starts]
    longest = max(wanted.longest, wanted.shortest + frame_seconds.max() - 2e-3)  # Frames come whole.
    least_matched = min(1.0, frame_seconds[matched].sum() / 2, wanted.longest / 2)
    other_shots_share = np.where(seconds < wanted.shortest + 0.1, _MOST_OTHER_SHOTS_IF_SHORT, _MOST_OTHER_SHOTS)
    allowed = (
        (seconds >= max(wanted.shortest - 1e-6, 1e-3))
        & (seconds <= longest + 1e-6)
        & (total(flawed | wanted.barred) < 1e-6)
        & (total(matched) >= least_matched)
        & (total(~own_shot) <= seconds * other_shots_share)
    )
    if not allowed.any():
        return None
    merit = total(worth) - start_costs[starts] - end_costs[ends]
    merit -= _OVERTIME_COST * np.maximum(seconds - wanted.target, 0)
    first, last = np.unravel_index(np.argmax(np.where(allowed, merit, -np.inf)), merit.shape)
    return float(edges[starts[first, 0]]), float(edges[ends[0, last]])


def _edge_costs(seen: Inspection, speech: Speech, wanted: Wanted) -> tuple[np.ndarray, np.ndarray]:
    """The cost of starting at each edge, and of ending there. It is infinite where that is not allowed."""
    edges = seen.edges
    costs = _speech_costs(seen, speech)
    reaches_start, reaches_end = seen.whole
    at_boundary = np.concatenate([[reaches_start], np.diff(seen.shots) > 0, [reaches_end]])
    in_transition = _inside(edges, seen.transitions, -0.05)
    costs += np.where(in_transition, _TRANSITION_COST, -_SHOT_EDGE_BONUS * at_boundary)
    if not reaches_start:
        costs[edges < edges[0] + _UNSURE_SECONDS] = np.inf
    if not reaches_end:
        costs[edges > edges[-1] - _UNSURE_SECONDS] = np.inf
    # The spans between shots: the transitions, and each boundary as a span of no length.
    breaks = np.concatenate([seen.boundaries.repeat(2).reshape(-1, 2), seen.transitions])
    fragment = min(FRAGMENT_SECONDS, wanted.longest)
    just_before_breaks = breaks[:, :1] + [-fragment, -0.002]
    just_after_breaks = breaks[:, 1:] + [0.002, fragment]
    # Nor may a cut's first or last frame be flawed. No frame follows the last edge, or comes before the first.
    start_barred = _inside(edges, just_before_breaks) | np.append(wanted.flawed, True)
    end_barred = _inside(edges, just_after_breaks) | np.insert(wanted.flawed, 0, True)
    if wanted.keep:
        start_barred |= edges > wanted.keep[0] + 0.002
        end_barred |= edges < wanted.keep[1] - 0.002
    faint = _FAINT_FRAME_COST * _are_faint(seen, wanted.worth > 0)
    start_costs, end_costs = costs + np.append(faint, 0), costs + np.insert(faint, 0, 0)
    return np.where(start_barred, np.inf, start_costs), np.where(end_barred, np.inf, end_costs)


def _are_faint(seen: Inspection, matched: np.ndarray) -> np.ndarray:
    """Whether each frame is far darker or flatter than the matching ones, as in a fade that was not noticed."""
    grey = seen.looks[:, 0].mean(axis=3).reshape(len(matched), -1)
    measures = np.stack([grey.mean(axis=1), grey.std(axis=1)], axis=1)  # brightness and contrast
    return (measures < _FAINT_SHARE * np.median(measures[matched], axis=0)).any(axis=1)


def _speech_costs(seen: Inspection, speech: Speech) -> np.ndarray:
    """The cost of cutting at each edge: infinite in a word, high in a sentence, and a little near any voice."""
    edges = seen.edges
    words = np.reshape([(word.start, word.end) for word in speech.words], (-1, 2))
    spoken = np.reshape([(run[0].start, run[-1].end) for run in sentences(speech.words)], (-1, 2))
    pauses = np.stack([words[:-1, 1], words[1:, 0]], axis=1)
    pauses = pauses[np.diff(pauses)[:, 0] > _LEAD_SECONDS]
    in_sentence, in_pause = _inside(edges, spoken, _WORD_SLACK), _inside(edges, pauses)
    costs = np.zeros(len(edges))
    costs[in_sentence] = _MID_SENTENCE_COST
    costs[in_sentence & in_pause] -= _PAUSE_DISCOUNT
    for share in (0.25, 0.5, 0.75, 1.0):  # The closer to a word, the dearer.
        widened = words + np.array([-_LEAD_SECONDS, _TAIL_SECONDS]) * share
        costs[_inside(edges, widened)] += _CLOSE_TO_WORD_COST / 4
    if len(seen.envelope):  # While a voice is heard, the quietest instant is the likeliest gap between words.
        envelope_times = edges[0] + (np.arange(len(seen.envelope)) + 0.5) / ENVELOPE_RATE
        loudness = np.interp(edges, envelope_times, seen.envelope)
        loudness = np.minimum(loudness / max(np.percentile(seen.envelope, 90), 1e-6), 1)
        untranscribed = ~_inside(edges, words, -_TAIL_SECONDS)
        in_voice = _inside(edges, np.reshape(speech.voice, (-1, 2)))
        costs += np.where(in_voice, _VOICE_COST * (loudness + untranscribed), 0)
    costs[_inside(edges, words, _WORD_SLACK)] = np.inf
    costs[[0, -1]] = np.where(seen.whole, 0, costs[[0, -1]])  # The recording itself begins or ends there.
    return costs


def _inside(times: np.ndarray, spans: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """Whether each of these rising times lies more than `margin` inside any span. A negative margin widens them."""
    inside = np.zeros(len(times), bool)
    for start, end in spans:
        inside[np.searchsorted(times, start + margin, "right") : np.searchsorted(times, end - margin)] = True
    return inside


def _near(times: np.ndarray, marked: np.ndarray, seconds: float) -> np.ndarray:
    """Whether each of these rising times is within `seconds` of a marked one."""
    own = times[marked]
    return np.searchsorted(own, times - seconds - 1e-6) < np.searchsorted(own, times + seconds + 1e-6)


def _run_seconds(marks: np.ndarray, frame_seconds: np.ndarray) -> np.ndarray:
    """How long the run of equal marks that holds each frame lasts."""
    runs = np.cumsum(np.diff(marks, prepend=marks[0]))
    return np.bincount(runs, frame_seconds)[runs]


def _edges_to_try(costs: np.ndarray) -> np.ndarray:
    """The numbers of the allowed edges. Of very many, only the cheapest in each stretch of time."""
    allowed = np.flatnonzero(np.isfinite(costs))
    if len(allowed) <= _MOST_EDGES:
        return allowed
    return np.array([part[np.argmin(costs[part])] for part in np.array_split(allowed, _MOST_EDGES)])
