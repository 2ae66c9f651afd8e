"""The report: one HTML page that needs no network."""

import os
import secrets
from base64 import b64encode
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import jinja2
import msgspec
import numpy as np
from msgspec import Struct

from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError, some
from avfeat.highlights.scores import ScoredVideo
from avfeat.highlights.spans import best_clips
from avfeat.highlights.thumbnails import thumbnail
from avfeat.media.footage import Footage
from avfeat.observer import Progress, note
from avfeat.storage import locate
from avfeat.store.sources import check_source

# These two limits keep a page under about 15 MB.
MOST_VIDEOS = 20_000
MOST_VIDEOS_WITH_PICTURES = 300
_MOMENTS_PER_VIDEO = 3
_THUMBNAIL_PIXELS = 176
_DECIMALS = 3


class _Moment(Struct, omit_defaults=True):
    start: float
    end: float
    score: float
    picture: str = ""  # a data: URL


class _Entry(Struct, omit_defaults=True):
    """One video, as report.js reads it."""

    name: str
    seconds: float
    scores: list[float]
    moments: list[_Moment]
    step: float = 0.0  # the length of a clip, if they are regular
    times: list[tuple[float, float]] = []  # otherwise each clip's own
    unadapted: list[float] = []
    labels: list[float] = []
    url: str = ""
    unreadable: bool = False
    topic: str = ""
    adaptation: str = ""


def build_page(videos: Sequence[ScoredVideo], folder: Path) -> str:
    """The page links to the videos from `folder`, where it will lie."""
    listed = sorted(videos, key=_best_score, reverse=True)[:MOST_VIDEOS]
    entries = [_entry(video, folder) for video in listed]
    pictured = listed[:MOST_VIDEOS_WITH_PICTURES]
    with Progress("Reporting", len(pictured)) as progress, ThreadPoolExecutor(usable_cores()) as pool:
        for done, _ in enumerate(pool.map(_add_pictures, pictured, entries), 1):
            progress.update(done, f"{done}/{len(pictured)} videos")
    if unreadable := [video.source for video, entry in zip(listed, entries, strict=True) if entry.unreadable]:
        note(f"Missing, changed or unreadable, so the report cannot show them: {some(unreadable)}.")

    curves = [curve for entry in entries for curve in (entry.scores, entry.unadapted) if curve]
    data = {"videos": msgspec.to_builtins(entries), "low": min(map(min, curves)), "high": max(map(max, curves))}
    environment = jinja2.Environment(loader=jinja2.PackageLoader("avfeat.highlights", "web"), autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html.jinja").render(
        heading=_heading(videos), limits=_limits(len(videos)), data=data, nonce=secrets.token_hex(16)
    )


def _heading(videos: Sequence[ScoredVideo]) -> str:
    return f"Best moments for \u201c{videos[0].prompt}\u201d" if videos[0].prompt else "Highlights"


def _limits(count: int) -> str:
    sentences = []
    if count > MOST_VIDEOS:
        sentences.append(f"These are the best {MOST_VIDEOS:,} of {count:,} videos.")
    if count > MOST_VIDEOS_WITH_PICTURES:
        sentences.append(f"Only the best {MOST_VIDEOS_WITH_PICTURES} have pictures, to keep this page small.")
    return " ".join(sentences)


def _best_score(video: ScoredVideo) -> float:
    return video.moments[0].score if video.moments else max(video.scores)


def _entry(video: ScoredVideo, folder: Path) -> _Entry:
    best = video.matches()[:_MOMENTS_PER_VIDEO] or best_clips(video, _MOMENTS_PER_VIDEO)
    times = np.array(video.times)
    entry = _Entry(
        name=video.video,
        seconds=float(times.max()),
        scores=_rounded(video.scores),
        moments=[_Moment(start=each.start, end=each.end, score=round(each.score, _DECIMALS)) for each in best],
        unadapted=_rounded(video.unadapted),
        labels=_rounded(video.labels),
        topic=video.topic,
        adaptation=video.adaptation,
    )
    step = float(times[0, 1])
    regular = np.minimum((np.arange(len(times))[:, None] + [0, 1]) * step, entry.seconds)
    if np.abs(times - regular).max() < 1e-3:
        entry.step = step
    else:
        entry.times = video.times
    # A page cannot play from a bucket, since it holds no credentials.
    if video.source and isinstance(location := locate(video.source), Path):
        entry.unreadable = not location.is_file()
        entry.url = "" if entry.unreadable else _link(location, folder)
    return entry


def _rounded(values: list[float]) -> list[float]:
    return [round(value, _DECIMALS) for value in values]


def _add_pictures(video: ScoredVideo, entry: _Entry) -> None:
    if not video.source or entry.unreadable:
        return
    try:
        stored = video.stored_source()
        with Footage(check_source(stored) if stored else locate(video.source)) as footage:
            for moment in entry.moments:
                jpeg = thumbnail(footage, (moment.start + moment.end) / 2, _THUMBNAIL_PIXELS)
                moment.picture = f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"
    except AvfeatError:
        entry.url, entry.unreadable = "", True


def _link(source: Path, folder: Path) -> str:
    """Relative, so that the page and the footage can move together."""
    if source.anchor != folder.anchor:
        return source.as_uri()
    return "./" + quote(Path(os.path.relpath(source, folder)).as_posix())
