"""Demultiplexing a file once, for all the streams that are read from it."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

import av
from av.container import InputContainer

from avfeat.media.container import open_container, read_only
from avfeat.storage import Location

MOST_WAITING_BYTES = 64 << 20


class SharedContainer:
    """Each stream asks for packets at its own pace. Those of the other streams that come first wait in queues.

    A stream whose next packet lies far beyond the others', such as sound that has ended early, would fill memory that
    way. It goes on in a container of its own instead.
    """

    def __init__(self, path: Location, container: InputContainer, indices: Sequence[int]) -> None:
        self.container, self._path = container, path
        self.errors = dict.fromkeys(indices, 0)  # by stream: how many FFmpeg had logged by its latest packet
        self._queues: dict[int, deque[tuple[av.Packet, int]]] = {index: deque() for index in indices}
        self._waiting_bytes = 0
        self._failure: av.FFmpegError | None = None
        read_only(container, *indices)
        self._source = _counting_errors(container.demux([container.streams[index] for index in indices]))

    def packets(self, index: int) -> Iterator[av.Packet]:
        queue, given = self._queues[index], 0
        while queue or self._waiting_bytes <= MOST_WAITING_BYTES:
            if queue:
                packet, self.errors[index] = queue.popleft()
                self._waiting_bytes -= packet.size
                given += 1
                yield packet
            elif not self._read_one():
                return
        yield from self._go_on_alone(index, given)

    def _read_one(self) -> bool:
        """Returns False at the end of the file."""
        if self._failure:
            raise self._failure
        try:
            packet, errors = next(self._source)
        except StopIteration:
            return False
        except av.FFmpegError as error:
            self._failure = error
            raise
        if packet.stream_index in self._queues:
            self._queues[packet.stream_index].append((packet, errors))
            self._waiting_bytes += packet.size
        return True

    def _go_on_alone(self, index: int, given: int) -> Iterator[av.Packet]:
        del self._queues[index]
        with open_container(self._path) as container:
            for packet, errors in islice(_counting_errors(container.demux(read_only(container, index))), given, None):
                self.errors[index] = errors
                yield packet


def _counting_errors(packets: Iterator[av.Packet]) -> Iterator[tuple[av.Packet, int]]:
    """Each packet that has data, with the number of errors logged so far while reading, and not while decoding."""
    errors, before = 0, av.logging.get_last_error()[0]
    for packet in packets:
        errors += av.logging.get_last_error()[0] - before
        if packet.size:
            yield packet, errors
        before = av.logging.get_last_error()[0]
