"""Messages over a pipe. Frames and samples are not pickled: they go from one array's memory straight into another's."""

import pickle
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], message: object) -> None:
    buffers: list[pickle.PickleBuffer] = []
    description = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    pickle.dump((description, [buffer.raw().nbytes for buffer in buffers]), pipe)
    for buffer in buffers:
        pipe.write(buffer.raw())
    pipe.flush()


def receive(pipe: Any) -> Any:
    """Raises `EOFError` if the sender has gone."""
    description, sizes = pickle.load(pipe)
    buffers = [np.empty(size, np.uint8) for size in sizes]
    for buffer in buffers:
        if pipe.readinto(buffer) < len(buffer):
            raise EOFError
    return pickle.loads(description, buffers=buffers)
