"""A decoder process: it takes requests on stdin, and answers each with messages on stdout."""

import os
import queue
import sys
import threading
import traceback

import av

from avfeat.errors import VideoError
from avfeat.extraction import channel
from avfeat.extraction.messages import DecodeFailed, Message, Request
from avfeat.extraction.reading import decode
from avfeat.storage import StorageError


def serve() -> None:
    """Leave at once when the parent does."""
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not enter the stream of messages.
    av.logging.set_level(av.logging.PANIC)  # prints nothing, but lets damage be counted
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(channel.receive(sys.stdin.buffer))
        finally:
            os._exit(0)

    def send(message: Message) -> None:
        try:
            channel.send(out, message)
        except OSError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            send(decode(requests.get(), send))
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
