"""How many threads to decode one video with."""

import math
from dataclasses import dataclass

_CORE_SECONDS_PER_PIXEL = 1.2e-7  # to decode one second of 30 fps video
_MOST_THREADS = 16
_THREADS_PER_CORE = 3


@dataclass(frozen=True)
class Threads:
    """Threads within one video cost up to a sixth more CPU, so it gets them only for its share of the work."""

    cores: int  # for this video, decoding and networks together
    network_load: float = 0.0  # core-seconds that the networks take per second of video

    def worthwhile(self, pixels: int) -> int:
        load = max(pixels, 1) * _CORE_SECONDS_PER_PIXEL
        share = self.cores * load / (load + self.network_load)
        if self.cores == 1:
            return 1
        # A thread spends much of its time waiting for the frames that its own refers to, so a core takes several.
        return min(max(math.ceil(_THREADS_PER_CORE * share), 2), 2 * self.cores, _MOST_THREADS)


ONE_THREAD = Threads(1)
