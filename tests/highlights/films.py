"""Little films with known shots, and scores files for them."""

import json
from functools import cache

import av
import numpy as np
from PIL import Image, ImageDraw

from tests.helpers import write_video

FPS, SIZE = 25, (128, 72)


@cache
def _scenery(seed):
    blobs = np.random.default_rng(seed).integers(20, 236, (5, 24, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blobs).resize((3 * SIZE[0], SIZE[1]), Image.Resampling.BICUBIC))


def picture(shot, frame):
    """`shot` is "black", "title", or the seed of a slow pan."""
    if shot == "black":
        return np.zeros((*SIZE[::-1], 3), np.uint8)
    if shot == "title":
        image = Image.new("RGB", SIZE, (10, 20, 90))
        ImageDraw.Draw(image).text((24, 30), "Chapter One", fill="white", font_size=14)
        return np.asarray(image)
    return np.roll(_scenery(shot), -frame // 2, axis=1)[:, : SIZE[0]]


def film(path, *shots, change=lambda pixels: pixels, **options):
    """Each shot is (shot, seconds)."""
    frames = [(shot, n) for shot, seconds in shots for n in range(round(seconds * FPS))]
    options.setdefault("options", {"preset": "ultrafast", "g": "25"})
    return write_video(path, len(frames) / FPS, FPS, draw=lambda n: change(picture(*frames[n])), **options)


def write_scores(path, videos, **fields):
    """`videos` maps each file to its 2 s clips' scores, or to (scores, query). Runs of 0.5 or more are moments."""
    lines = []
    for source, scores in videos.items():
        scores, query = scores if isinstance(scores, tuple) else (scores, "")
        runs = np.flatnonzero(np.diff(np.array(scores) >= 0.5, prepend=False, append=False)).reshape(-1, 2).tolist()
        moments = [{"start": 2 * a, "end": 2 * b, "score": max(scores[a:b]), "query": query} for a, b in runs]
        times = [[2 * n, 2 * n + 2] for n in range(len(scores))]
        line = {"video": source.name, "source": str(source), "times": times, "scores": scores, "moments": moments}
        lines.append(json.dumps(line | fields))
    path.write_text("\n".join(lines))
    return path


def frames_of(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def spans(reel):
    return [(cut.video, round(cut.start, 2), round(cut.end, 2)) for cut in reel.cuts]
