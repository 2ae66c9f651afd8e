"""`--fill`: making a reel as long as was asked, once the matches have run out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from avfeat.highlights.choosing import Chooser
from avfeat.highlights.cuts import Cut, joined
from avfeat.highlights.matches import Matches, top_clips

_NOTHING = 0.05  # seconds
_CLIPS_PER_SECOND = 2  # of the reel are candidates: enough to pass over three quarters of them


def fill(chooser: Chooser, videos: Sequence[Matches]) -> list[Cut]:
    """The best of the other clips are cut as matches are. What is still missing then is taken as it comes."""
    reported = len(chooser.passed_over)
    if chooser.left > _NOTHING:
        best = top_clips(videos, round(chooser.seconds * _CLIPS_PER_SECOND) + 10)
        chooser.choose([video.with_runs(clips) for video, clips in zip(videos, best, strict=True)])
    del chooser.passed_over[reported:]  # Those were no matches.
    cuts, own = [take.cut for take in chooser.takes], {video.video: video for video in videos}
    if chooser.left >= chooser.shortest or not cuts:
        all_too_short = all(video.length < chooser.shortest for video in videos)
        for video in sorted(videos, key=lambda video: -video.scores.max()):
            left = chooser.seconds - sum(cut.seconds for cut in cuts)
            unused = all(cut.video != video.video for cut in cuts)
            if sum(own[name].length for name in {cut.video for cut in cuts}) >= chooser.seconds:
                break  # Lengthening the chosen cuts will do, and is better than opening a worse video.
            long_enough = min(left, video.length) >= max(chooser.shortest, _NOTHING)
            if unused and (long_enough or (all_too_short and left > _NOTHING)) and chooser.is_usable(video):
                cuts.append(_best_part(video, min(left, max(chooser.shortest, 4.0))))
    for number in sorted(range(len(cuts)), key=lambda number: -cuts[number].score):
        if (left := chooser.seconds - sum(cut.seconds for cut in cuts)) > _NOTHING:
            cuts[number] = _lengthened(cuts[number], left, cuts, own[cuts[number].video].length)
    return joined(cuts)


def _best_part(video: Matches, seconds: float) -> Cut:
    best = int(np.argmax(video.scores))
    start = max(min(video.middles[best] - seconds / 2, video.length - seconds), 0.0)
    return video.span(float(start), float(min(start + seconds, video.length)), float(video.scores[best]))


def _lengthened(cut: Cut, seconds: float, cuts: Sequence[Cut], length: float) -> Cut:
    others = [other for other in cuts if other.video == cut.video and other is not cut]
    floor = max((other.end for other in others if other.start < cut.start), default=0.0)
    ceiling = min((other.start for other in others if other.start > cut.start), default=length)
    after = min(max(ceiling - cut.end, 0), max(seconds / 2, seconds - (cut.start - floor)))
    before = min(max(cut.start - floor, 0), seconds - after)
    return replace(cut, start=cut.start - before, end=cut.end + after)
