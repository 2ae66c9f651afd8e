"""Sound as 16 kHz mono samples, and as a video file that holds it without loss. The tests use these too."""

from pathlib import Path

import av
import numpy as np

RATE = 16000


def read_sound(path: Path) -> np.ndarray:
    resampler = av.AudioResampler("flt", "mono", RATE)
    with av.open(path) as container:
        frames = [part for frame in [*container.decode(audio=0), None] for part in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def write_recording(path: Path, samples: np.ndarray) -> Path:
    """A Matroska file with a blank picture."""
    with av.open(path, "w") as container:
        picture = container.add_stream("ffv1", rate=1, width=16, height=16)
        sound = container.add_stream("pcm_s16le", rate=RATE, layout="mono")
        levels = (samples.clip(-1, 1) * 32767).astype(np.int16)
        for second, start in enumerate(range(0, len(samples), RATE)):
            if start == 0 or start + RATE <= len(samples):
                blank = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8), "rgb24")
                blank.pts = second
                container.mux(picture.encode(blank))
            block = av.AudioFrame.from_ndarray(levels[None, start : start + RATE], "s16", "mono")
            block.rate, block.pts = RATE, start
            container.mux(sound.encode(block))
        container.mux([*picture.encode(), *sound.encode()])
    return path
