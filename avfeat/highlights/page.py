"""The report: one HTML page that needs no network."""

import base64
import io
import os
import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from PIL import Image

from avfeat.engines.devices import usable_cores
from avfeat.errors import AvfeatError, some
from avfeat.highlights.scores import ScoredVideo
from avfeat.highlights.spans import best_moments
from avfeat.media.footage import Footage
from avfeat.observer import Progress, note

_MOMENTS, _THUMBNAIL_PIXELS = 3, 176


def build_page(videos: Sequence[ScoredVideo], title: str, folder: Path) -> str:
    """The page links to the videos from `folder`, where it will lie."""
    entries = []
    with Progress("Reporting", len(videos)) as progress, ThreadPoolExecutor(usable_cores()) as pool:
        for entry in pool.map(lambda video: _entry(video, folder), videos):
            entries.append(entry)
            progress.update(len(entries), f"{len(entries)}/{len(videos)} videos")
    if unseen := [
        video.source for video, entry in zip(videos, entries, strict=True) if video.source and not entry["url"]
    ]:
        note(f"Cannot read {some(unseen)}, so the report has no pictures of them.")
    template = resources.files("avfeat.highlights").joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.from_string(template).render(
        title=title, prompt=videos[0].prompt, videos=entries, nonce=secrets.token_hex(16)
    )


def _entry(video: ScoredVideo, folder: Path) -> dict[str, Any]:
    cuts = best_moments([video], _MOMENTS)
    moments: list[dict[str, Any]] = [{"start": cut.start, "score": cut.score} for cut in cuts]
    url = ""
    if video.source:
        with suppress(AvfeatError), Footage(Path(video.source)) as footage:
            for moment, cut in zip(moments, cuts, strict=True):
                moment["picture"] = _jpeg(footage.still((cut.start + cut.end) / 2 - 0.002, _THUMBNAIL_PIXELS))
            url = _link(Path(video.source), folder)
    curves = {name: np.round(getattr(video, name), 4).tolist() for name in ("times", "scores", "unadapted", "labels")}
    return curves | {
        "name": video.video,
        "url": url,
        "topic": video.topic,
        "adaptation": video.adaptation,
        "moments": moments,
    }


def _jpeg(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _link(source: Path, folder: Path) -> str:
    """Relative, so that the page and the footage can move together."""
    if source.anchor != folder.anchor:
        return source.as_uri()
    return "./" + quote(Path(os.path.relpath(source, folder)).as_posix())
