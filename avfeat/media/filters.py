"""Running frames through a chain of FFmpeg's filters."""

from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import av.filter

Filter = tuple[str, str]  # a name, and its arguments


def filtered(frames: Iterable[Any], filters: Sequence[Filter], time_base: Fraction) -> Iterator[Any]:
    """The frames must be all video or all audio, in one format, with their `pts` in `time_base`."""
    frames = iter(frames)
    if (first := next(frames, None)) is None:
        return
    graph = av.filter.Graph()
    graph.threads = 1
    if isinstance(first, av.VideoFrame):
        source, sink = graph.add_buffer(first, time_base=time_base), graph.add("buffersink")
    else:
        source, sink = graph.add_abuffer(first, time_base=time_base), graph.add("abuffersink")
    graph.link_nodes(source, *(graph.add(name, arguments) for name, arguments in filters), sink).configure()
    for frame in chain([first], frames, [None]):
        graph.push(frame)
        while True:
            try:
                result = graph.pull()
            except (av.BlockingIOError, av.EOFError):
                break
            yield result
