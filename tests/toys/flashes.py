"""A track of events: each run of bright frames is one."""

from avfeat.errors import VideoError
from avfeat.store import Event, Events


class Flashes:
    def __init__(self, level):
        self.level, self.events, self.began, self.frames = level, [], None, 0

    def feed(self, chunk):
        for seconds, pixels in zip(chunk.times, chunk.pixels, strict=True):
            if pixels[..., 0].min() > 200 and pixels[..., 1].max() < 50:
                raise VideoError("it has a red frame")
            self.frames += 1
            if pixels.mean() <= self.level:
                self._end(seconds)
            elif self.began is None:
                self.began = seconds

    def finish(self, seconds):
        self._end(seconds)
        return Events(self.events, {"frames": self.frames})

    def _end(self, seconds):
        if self.began is not None:
            self.events.append(Event(self.began, seconds, text="flash"))
            self.began = None


class Detector:
    def __init__(self, level):
        self.level = level

    def start(self):
        return Flashes(self.level)


def load(card, weights, hardware):
    return Detector(card.options["level"])
