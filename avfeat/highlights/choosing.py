"""Which matches make the reel.

First each query in turn gives its best new shot, favouring videos that have given few. If time is left, the chosen
cuts grow over the matching footage beside them. Only then come far weaker matches, and last of all shots that merely
look like chosen ones.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from avfeat.errors import VideoError
from avfeat.highlights.candidates import Candidate, Queues, candidates_of, core_of, remainders
from avfeat.highlights.cuts import Cut, Sources
from avfeat.highlights.cutting import ACTION_GAP_SECONDS, Cutter, Lengths, Reason, Take
from avfeat.highlights.known import KnownClips
from avfeat.highlights.matches import Matches, is_heard
from avfeat.highlights.repeats import Likeness
from avfeat.observer import Progress

_CUTS_WANTED, _TARGET_SECONDS = 6, (4.0, 10.0)  # A cut first gets a sixth of the reel, within these bounds.
_LONG_ACTION_GAP_SECONDS = 15.0  # where the gap itself matches
_LEAST_SECONDS = 0.5
# Footage that never changes is not searched for ever.
_MOST_FAILURES_PER_VIDEO, _MOST_FAILURES = 100, 300
_MOST_REPEATS_AMONG_LOOK_ALIKES = 4  # in a row, after which the other look-alikes are not worth decoding
_LENGTH_SLACK_SECONDS = 2.5


@dataclass(frozen=True)
class PassedOver:
    cut: Cut
    reason: Reason


class Chooser:
    def __init__(self, cutter: Cutter, sources: Sources, seconds: float, shortest: float) -> None:
        self._cutter, self._sources = cutter, sources
        self.seconds, self.shortest = seconds, min(shortest, seconds)
        self.takes: list[Take] = []
        self.passed_over: list[PassedOver] = []
        self.failed: dict[str, str] = {}  # why each of these videos cannot be used
        self._checked: set[str] = set()
        self._known = KnownClips()
        self._progress = Progress("Choosing", seconds)

    @property
    def left(self) -> float:
        return self.seconds - sum(take.cut.seconds for take in self.takes)

    def choose(self, videos: Sequence[Matches]) -> None:
        """Add cuts of these videos' moments, until the reel is full or they run out."""
        own = {video.video: video for video in videos}
        self.takes = [replace(take, video=own[take.cut.video]) for take in self.takes]
        strong, weak = candidates_of(videos)
        with self._progress:
            look_alikes = self._take_and_grow(strong, Likeness.NEW)
            if not self.takes and any(each.reason == Reason.NO_CLEAN_CUT for each in self.passed_over):
                # Every matching shot is too short, as in a fast montage, so take them with their neighbours.
                self._cutter.any_shot, self.passed_over = True, []
                look_alikes = self._take_and_grow(strong, Likeness.NEW)
            look_alikes += self._take_and_grow(weak, Likeness.NEW)
            self._take_and_grow(look_alikes, Likeness.ALIKE)

    def _take_and_grow(self, candidates: Sequence[Candidate], tolerated: Likeness) -> list[Candidate]:
        before = len(self.takes)
        put_off = self._take_in_turn(candidates, tolerated)
        self._grow(first=before)
        return put_off

    def is_usable(self, video: Matches) -> bool:
        """Scores with no fingerprint can still show by their length that the file is another one."""
        if video.video not in self._checked:
            self._checked.add(video.video)
            try:
                footage = self._sources.open(video.span(0, video.length))
                least = video.length - _LENGTH_SLACK_SECONDS
                if not video.fingerprint and least > 0 and (length := footage.length(least)) < least:
                    raise VideoError(
                        f"{video.source} lasts {length:.1f} s, but was scored up to {video.length:g} s; score it again"
                    )
            except VideoError as error:
                self.failed[video.video] = str(error).rstrip(".")
        return video.video not in self.failed

    def _take_in_turn(self, candidates: Sequence[Candidate], tolerated: Likeness) -> list[Candidate]:
        """Returns those that were put off for looking like a chosen shot."""
        queues = Queues(candidates, [take.cut for take in self.takes])
        target = min(float(np.clip(self.seconds / _CUTS_WANTED, *_TARGET_SECONDS)), self.seconds / max(len(queues), 1))
        put_off, failures = [], Counter[str]()  # since the last success
        least = min(max(self.shortest, _LEAST_SECONDS), self.seconds) - 1e-6
        repeats, most_repeats = 0, _MOST_REPEATS_AMONG_LOOK_ALIKES if tolerated == Likeness.ALIKE else _MOST_FAILURES
        while self.left >= least and failures.total() < _MOST_FAILURES and repeats < most_repeats:
            if not (candidate := queues.pop()):
                break
            if failures[candidate.video.video] >= _MOST_FAILURES_PER_VIDEO:
                self.passed_over.append(PassedOver(candidate.span, Reason.GAVE_UP))
                continue
            if not self.is_usable(candidate.video):
                continue
            if queues.holds_back(candidate, self._sources.open(candidate.span)):
                continue
            longest = self.left - min(self.shortest * queues.waiting(candidate), self.left - self.shortest)
            lengths = Lengths(self.shortest, min(max(target, self.shortest), longest), longest)
            core, outcome = self._try(candidate, lengths, tolerated)
            if isinstance(outcome, Take):
                self.takes.append(outcome)
                queues.credit(outcome.cut)
                failures.clear()
                repeats = 0
            else:
                failures[candidate.video.video] += 1
                repeats += outcome == Reason.REPEAT
                if outcome == Reason.LOOK_ALIKE:
                    put_off.append(replace(candidate, span=core))
                elif outcome and outcome != Reason.CONTINUES:
                    self.passed_over.append(PassedOver(core, outcome))
            is_shown = isinstance(outcome, Take) or outcome in (Reason.REPEAT, Reason.LOOK_ALIKE, Reason.CONTINUES)
            for rest in remainders(candidate, core, is_shown):
                queues.push(rest)
            self._progress.update(self.seconds - self.left, f"{self.seconds - self.left:.0f} s")
        reason = Reason.NO_ROOM if failures.total() < _MOST_FAILURES else Reason.GAVE_UP
        if repeats >= most_repeats:
            reason = Reason.LOOK_ALIKE
        self.passed_over += [PassedOver(candidate.span, reason) for candidate in queues.rest()]
        return put_off

    def _try(self, candidate: Candidate, lengths: Lengths, tolerated: Likeness) -> tuple[Cut, Take | Reason | None]:
        """The part of the candidate that was tried, and what came of it."""
        video, (core, peak) = candidate.video, core_of(candidate, lengths.target)
        own = [take.cut for take in self.takes if take.video is video]
        if any(cut.start <= peak < cut.end for cut in own):
            return core, Reason.CONTINUES
        if tolerated == Likeness.NEW and not is_heard(core) and self._known.resembles(video, peak, self.takes):
            return core, Reason.LOOK_ALIKE
        try:
            if reason := self._cutter.glance(core, peak, self.takes, tolerated):
                if reason in (Reason.REPEAT, Reason.LOOK_ALIKE):
                    self._known.add(video, peak)
                if reason in (Reason.BLANK, Reason.TITLE):  # Only that clip is known to be bad.
                    core = replace(core, start=max(core.start, peak - 1), end=min(core.end, peak + 1))
                elif any(cut.start - ACTION_GAP_SECONDS < peak < cut.end + ACTION_GAP_SECONDS for cut in own):
                    reason = Reason.CONTINUES if reason == Reason.REPEAT else reason
                return core, reason
            in_moment = any(cut.start < candidate.moment[1] and candidate.moment[0] < cut.end for cut in own)
            gap = _LONG_ACTION_GAP_SECONDS if in_moment else ACTION_GAP_SECONDS
            if core.text:
                lengths = replace(lengths, target=min(max(lengths.target, core.seconds + 1), lengths.longest))
            return core, self._cutter.cut(video, core, lengths, self.takes, tolerated, gap=gap)
        except VideoError as error:
            self.failed[video.video] = str(error).rstrip(".")
            return core, None

    def _grow(self, first: int) -> None:
        """Share the time that is left among the cuts, from the `first` on, with more matching footage beside them."""
        room = {number: _action_around(take) for number, take in enumerate(self.takes) if number >= first}
        spare = {number: span.seconds - self.takes[number].cut.seconds for number, span in room.items()}
        growing = sorted((number for number in room if spare[number] > _LEAST_SECONDS), key=spare.__getitem__)
        for place, number in enumerate(growing):  # those with least to gain first, so that the rest get what they leave
            if self.left < _LEAST_SECONDS:
                return
            take, others = self.takes[number], self.takes[:number] + self.takes[number + 1 :]
            more = min(max(self.left / (len(growing) - place), self.shortest), self.left)
            start, end = max(room[number].start, take.cut.start - more), min(room[number].end, take.cut.end + more)
            lengths = Lengths(take.cut.seconds, take.cut.seconds + more, take.cut.seconds + self.left)
            core = replace(take.cut, start=start, end=end)
            with suppress(VideoError):  # If what lies beside it does not decode, the cut stays as it is.
                outcome = self._cutter.cut(take.video, core, lengths, others, Likeness.NEW, growing=take.cut)
                if isinstance(outcome, Take):
                    self.takes[number] = outcome
            self._progress.update(self.seconds - self.left, f"{self.seconds - self.left:.0f} s")


def _action_around(take: Take) -> Cut:
    """A cut, widened over the moments that it meets or nearly meets."""
    start, end = take.cut.start, take.cut.end
    for moment in sorted(take.video.moments, key=lambda moment: moment.start):
        if moment.start <= end + ACTION_GAP_SECONDS:
            end = max(end, moment.end)
    for moment in sorted(take.video.moments, key=lambda moment: -moment.end):
        if moment.end >= start - ACTION_GAP_SECONDS:
            start = min(start, moment.start)
    return replace(take.cut, start=start, end=end)
