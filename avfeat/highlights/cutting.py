"""From a span that matches to a clean cut, or to the reason why it gives none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.flaws import Flaw
from avfeat.highlights.inspection import Inspection, glance, inspect
from avfeat.highlights.matches import Matches, is_heard, is_highlight, phrase_of, unwanted_flaws
from avfeat.highlights.repeats import SOUND_SECONDS, Likeness, Shot, likeness
from avfeat.highlights.speech import CONTEXT_SECONDS, Listener, Speech
from avfeat.highlights.trimming import Wanted, trim
from avfeat.search.results import MATCH
from avfeat.search.words import WordsScorer
from avfeat.subtitles import join_words, sentences

ACTION_GAP_SECONDS = 6.0  # Two cuts from one shot with less between them would skip a part of one action.
_MARGIN_SECONDS = 1.25  # is inspected on each side of what is wanted
_QUOTATION_WORTH, _PHRASE_WEIGHT = 20.0, 50.0
_REJECTED_SCORE = 0.1


class Reason(StrEnum):
    """Why a match was passed over."""

    DOUBTFUL = "a doubtful match, which --fill or a lower --min-score would take"
    BLANK = "blank, dark or frozen"
    TITLE = "a title card or slate"
    REPEAT = "a shot that the reel already has"
    LOOK_ALIKE = "much like a shot that the reel already has"
    NO_CLEAN_CUT = "no clean cut of it lasts --shortest"
    NO_ROOM = "no time left"
    GAVE_UP = "not tried, after so many others that gave no cut"
    CONTINUES = "part of a chosen cut's action"


@dataclass(frozen=True, eq=False)
class Take:
    """A cut, with the frames that were seen of it and around it."""

    cut: Cut
    video: Matches
    seen: Inspection
    shots: Sequence[Shot]  # those that the cut shows, as far as they were seen


@dataclass(frozen=True)
class Lengths:
    shortest: float
    target: float
    longest: float


class Cutter:
    def __init__(self, sources: Sources, listener: Listener, handles: float) -> None:
        self._sources, self._listener, self._handles = sources, listener, handles
        self.any_shot = False  # whether all of a moment counts as matching, and not only the shots that were scored
        self._spoilt: list[Shot] = []  # spans that gave no cut for their repeats; their own copies will give none

    def glance(self, core: Cut, seconds: float, takes: Sequence[Take], tolerated: Likeness) -> Reason | None:
        """What one frame already shows to be wrong with a span. This saves decoding most repeats and slates."""
        more = max(SOUND_SECONDS - core.seconds, 0) / 2
        seen = glance(replace(core, start=max(core.start - more, 0.0), end=core.end + more), seconds, self._sources)
        if seen.flaws[0] in unwanted_flaws(core):
            return _flaw_reason(seen.flaws)
        shot = Shot(seen, np.ones(1, bool))
        if not core.text and any(likeness(shot, spoilt) == Likeness.SAME for spoilt in self._spoilt):
            return Reason.REPEAT
        return _repeat_reason(_likeness(shot, _rivals(core, takes)), tolerated)

    def cut(
        self,
        video: Matches,
        core: Cut,
        lengths: Lengths,
        takes: Sequence[Take],
        tolerated: Likeness,
        growing: Cut | None = None,
        gap: float = ACTION_GAP_SECONDS,
    ) -> Take | Reason:
        """The best cut of `core` beside the other `takes`. If it is `growing`, it holds that cut."""
        speech = self._listener.around(core)
        neighbours = [take.cut for take in takes if take.video is video and _gap(take.cut, core) <= gap]
        seen = inspect(self._window(core, speech, lengths, neighbours), self._sources)
        any_shot = self.any_shot or is_heard(core)
        worth = _worth(video, core, seen, any_shot)
        flawed = np.isin(seen.flaws, unwanted_flaws(core))
        flawed |= _beside_rejected(video, core, seen)
        for start, end in video.rejected:
            flawed |= seen.during(start, end)
        continuing = _continuing(seen, neighbours)
        kept = seen.during(growing.start, growing.end) if growing else np.zeros(len(worth), bool)
        repeats = _likenesses(seen, worth > 0, _rivals(core, takes))
        own_shots = np.isin(seen.shots, seen.shots[kept])
        repeats[own_shots & (repeats == Likeness.ALIKE)] = Likeness.NEW
        spoken = [word for word in speech.words if core.start <= (word.start + word.end) / 2 <= core.end]
        if (phrase := phrase_of(core)) and (said := WordsScorer(phrase).span_in(spoken)):
            worth[seen.during(*said)] *= _PHRASE_WEIGHT  # in case the whole sentence does not fit
        wanted = Wanted(
            worth=worth,
            flawed=flawed & ~kept,
            barred=(continuing | (repeats > tolerated)) & ~kept,
            shortest=lengths.shortest,
            target=lengths.target,
            longest=lengths.longest,
            handles=self._handles,
            any_shot=any_shot,
            keep=(growing.start, growing.end) if growing else None,
        )
        if span := trim(seen, speech, wanted):
            heard = [word for word in spoken if span[0] <= (word.start + word.end) / 2 < span[1]]
            text = join_words(heard) if core.text and 0 < len(heard) < len(spoken) else core.text
            return take_of(replace(core, start=span[0], end=span[1], text=text), video, seen)
        matched = worth > 0
        if not growing and (repeats[matched] == Likeness.SAME).any() and not continuing.any():
            self._spoilt.append(Shot(seen, matched))
        if not matched.any() or (flawed | wanted.barred)[matched].mean() < 1 / 3:
            return Reason.NO_CLEAN_CUT
        if continuing[matched].any():
            return Reason.CONTINUES
        return _repeat_reason(Likeness(repeats[matched].max()), tolerated) or _flaw_reason(seen.flaws[matched])

    def _window(self, core: Cut, speech: Speech, lengths: Lengths, neighbours: Sequence[Cut]) -> Cut:
        """What to inspect: the core, enough to lengthen it, the sentences at its ends, and the gaps to other cuts."""
        reach = max(self._handles, lengths.shortest - core.seconds)
        start, end = core.start - reach, core.end + reach
        spoken = [(run[0].start, run[-1].end) for run in sentences(speech.words)]
        spoken = [span for span in spoken if span[0] < end and start < span[1] and span[1] - span[0] < lengths.longest]
        start = min([start, *(max(first, start - CONTEXT_SECONDS) for first, _ in spoken)])
        end = max([end, *(min(last, end + CONTEXT_SECONDS) for _, last in spoken)])
        start, end = min([start, *(cut.end for cut in neighbours)]), max([end, *(cut.start for cut in neighbours)])
        return replace(core, start=max(start - _MARGIN_SECONDS, 0.0), end=end + _MARGIN_SECONDS)


def take_of(cut: Cut, video: Matches, seen: Inspection) -> Take:
    shown = np.unique(seen.shots[seen.during(cut.start, cut.end)])
    return Take(cut, video, seen, [Shot(seen, seen.shots == shot) for shot in shown])


def _worth(video: Matches, core: Cut, seen: Inspection, any_shot: bool) -> np.ndarray:
    """How well each frame matches, from 0.75 to 1; 0 where it does not."""
    matched = np.zeros(len(seen.flaws), bool)
    for moment in video.moments:
        if moment.start < core.end and core.start < moment.end:
            during = seen.during(max(moment.start, core.start), min(moment.end, core.end))
            judged = video.middles[video.clips_in(moment.start, moment.end)]
            if len(judged) and not any_shot:
                # Only a clip's middle frame was scored, so a shot that holds none of them is not known to match.
                first, last = np.searchsorted(seen.boundaries, judged[[0, -1]] - 1e-4)
                during &= (first <= seen.shots) & (seen.shots <= last)
            matched |= during
    if core.text:
        return matched * _QUOTATION_WORTH
    clips = video.clips_in(core.start, core.end)
    if not len(clips) or not np.ptp(video.scores[clips]):
        return matched.astype(float)
    scores = np.interp(seen.middles, video.middles[clips], video.scores[clips])
    return matched * (0.75 + 0.25 * (scores - scores.min()) / max(np.ptp(scores), 1e-9))


def _beside_rejected(video: Matches, core: Cut, seen: Inspection) -> np.ndarray:
    """The frames around a clip that its scorer rejected: its title or blur may last until the next clip's frame."""
    near = np.zeros(len(seen.flaws), bool)
    clips = video.clips_in(seen.edges[0], seen.edges[-1])
    rejected = is_highlight(core) & (video.scores[clips] < _REJECTED_SCORE)
    if video.titles is not None and Flaw.TITLE in unwanted_flaws(core):
        rejected |= video.titles[clips] & (video.scores[clips] < MATCH)  # A title that matches was asked for.
    for clip in clips[rejected]:
        middle, reach = video.middles[clip], np.ptp(video.times[clip])
        # A frame in a fade or a dissolve shows the shots on both sides of it.
        start, end = next((span for span in seen.transitions if span[0] <= middle <= span[1]), (middle, middle))
        first, last = np.searchsorted(seen.boundaries, [start - 1e-4, end - 1e-4])
        near |= (first <= seen.shots) & (seen.shots <= last) & seen.during(middle - reach, middle + reach)
    return near


def _continuing(seen: Inspection, neighbours: Sequence[Cut]) -> np.ndarray:
    """The frames of the neighbouring cuts, and of the shots that run on from them."""
    shots = [seen.shots[seen.during(cut.start, cut.end)] for cut in neighbours]
    return np.isin(seen.shots, np.concatenate([[], *shots]))


def _rivals(core: Cut, takes: Sequence[Take]) -> list[Take]:
    """The takes that a span might repeat. Other words are another moment, however alike the picture."""
    return [take for take in takes if not core.text or take.cut.text.casefold() == core.text.casefold()]


def _likenesses(seen: Inspection, matched: np.ndarray, takes: Sequence[Take]) -> np.ndarray:
    """For each frame, how like the reel's shots its own shot is. A shot is judged by the part that matches."""
    found = np.zeros(len(matched), int)
    for number in np.unique(seen.shots):
        frames = seen.shots == number
        judged = frames & matched if (frames & matched).any() else frames
        if (judged := judged & (seen.flaws != Flaw.BLANK)).any():
            found[frames] = _likeness(Shot(seen, judged), takes)
    return found


def _likeness(shot: Shot, takes: Sequence[Take]) -> Likeness:
    return max((likeness(shot, chosen) for take in takes for chosen in take.shots), default=Likeness.NEW)


def _repeat_reason(found: Likeness, tolerated: Likeness) -> Reason | None:
    if found <= tolerated:
        return None
    return Reason.REPEAT if found == Likeness.SAME else Reason.LOOK_ALIKE


def _flaw_reason(flaws: np.ndarray) -> Reason:
    if not flaws.any():
        return Reason.NO_CLEAN_CUT
    return Reason.TITLE if np.sum(flaws == Flaw.TITLE) > np.count_nonzero(flaws) / 2 else Reason.BLANK


def _gap(one: Cut, other: Cut) -> float:
    return max(one.start - other.end, other.start - one.end)
