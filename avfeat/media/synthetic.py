"""Short videos whose highlights are known: amid quiet grey shapes, a red ball bounces in and a whistle blows."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from avfeat.media.encoding import SAMPLE_RATE, Encoder
from avfeat.media.fitting import Fitter
from avfeat.media.picture import Orientation, Scaler

SECONDS, HIGHLIGHT_SECONDS = 20, 4
_SIZE, _RATE = (480, 270), 15


def highlight_of(seed: int) -> tuple[int, int]:
    start = 2 + 2 * (seed * 3 % 7)
    return start, start + HIGHLIGHT_SECONDS


def write_video(path: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    (start, end), (width, height) = highlight_of(seed), _SIZE
    sky, ground = (tuple(random.integers(base, np.add(base, 50)).tolist()) for base in ((120, 160, 200), (40, 110, 50)))
    blocks = random.uniform((0, 30, 40, -25), (width, 70, 120, 25), (5, 4))  # place, width, height, speed
    direction, bounce = (-1) ** seed, 2.0 + 0.4 * (seed % 5)
    fitter = Fitter(_SIZE)
    with path.open("wb") as file, Encoder(file, _SIZE, Fraction(_RATE), SECONDS * _RATE) as encoder:
        for number in range(SECONDS * _RATE):
            now, image = number / _RATE, Image.new("RGB", _SIZE, sky)
            draw = ImageDraw.Draw(image)
            draw.rectangle((0, 200, width, height), ground)
            for place, block_width, block_height, speed in blocks:
                left = (place + speed * now) % (width + block_width) - block_width
                draw.rectangle((left, 200 - block_height, left + block_width, 200), (int(60 + block_height),) * 3)
            if start <= now < end:
                across = width / 2 + direction * 45 * (now - (start + end) / 2)
                centre = across, 160 - 90 * abs(np.sin(bounce * (now - start)))
                draw.circle(centre, 48, (225, 30, 35), (120, 10, 15), 3)
            frame = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
            encoder.add_frame(fitter.fit(frame, Scaler(None, Orientation())))
            times = now + np.arange(SAMPLE_RATE // _RATE) / SAMPLE_RATE
            sound = 0.03 * np.sin(2 * np.pi * (90 + 7 * seed) * times) + random.normal(0, 0.004, len(times))
            if start <= now < end:
                sound += 0.15 * np.sin(2 * np.pi * 1400 * times + 25 * np.sin(2 * np.pi * 6 * times))
            encoder.add_sound(np.stack([sound, sound]))
