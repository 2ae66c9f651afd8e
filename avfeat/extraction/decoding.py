"""A decoder process: it takes requests on stdin, and answers each with messages on stdout."""

import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

import av

from avfeat.errors import VideoError
from avfeat.extraction import channel
from avfeat.extraction.messages import DecodeFailed
from avfeat.extraction.reading import decode
from avfeat.storage import StorageError


def connect_to_parent() -> tuple[Callable[[], Any], Callable[[object], None]]:
    """Functions that receive from the parent and send to it. This process then leaves at once when the parent does."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not enter the stream of messages.
    av.logging.set_level(av.logging.PANIC)  # prints nothing, but lets damage be counted
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(channel.receive(sys.stdin.buffer))
        finally:
            os._exit(0)

    def send(message: object) -> None:
        try:
            channel.send(out, message)
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    return requests.get, send


def serve() -> None:
    receive, send = connect_to_parent()
    while True:
        try:
            send(decode(receive(), send))
        except VideoError as error:
            send(DecodeFailed(str(error)))
        except StorageError as error:
            send(DecodeFailed(str(error).rstrip("."), lasting=False))
        except (OSError, av.FFmpegError) as error:
            send(DecodeFailed(f"cannot read the file: {error.strerror}"))
        except Exception as error:
            send(DecodeFailed("".join(traceback.format_exception_only(error)).strip()))


if __name__ == "__main__":
    serve()
