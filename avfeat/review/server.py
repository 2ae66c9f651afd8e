"""Starting and stopping the review app."""

import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import uvicorn

from avfeat.api.search import Search
from avfeat.errors import AvfeatError, UsageError
from avfeat.files import PathLike, as_list, as_path, key_of
from avfeat.observer import note
from avfeat.review.guard import Guard
from avfeat.review.media import Media
from avfeat.review.routes import make_app
from avfeat.review.session import Session
from avfeat.search.query import Query
from avfeat.storage import locate


@dataclass(frozen=True)
class Server:
    url: str  # with the token
    thread: threading.Thread


def review(
    inputs: PathLike | Iterable[PathLike],
    *,
    prompt: str | Iterable[str] | None = None,
    run: PathLike | None = None,
    model: PathLike | None = None,
    labels: PathLike | None = None,
    port: int = 0,
    no_browser: bool = False,
    features: str | list[str] | None = None,
    weights: Mapping[str, PathLike] | None = None,
    device: str = "auto",
) -> Path:
    """Serve a local page for keeping and rejecting moments, until interrupted. Returns the labels file's path."""
    inputs = as_list(inputs)
    query = Query.of(prompt=prompt, run=run, model=model)
    search = Search(inputs, query, features=features, weights=weights, device=device, shots=True)
    session = Session(search, as_path(labels or _default_labels(inputs)))
    with serving(session, port) as server:
        note(f"Open {server.url}")
        note(f"Marks are saved in {session.marks.path} as you make them. Press Ctrl-C to stop.")
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        try:
            while server.thread.is_alive():
                server.thread.join(0.5)  # Windows cannot interrupt a wait that has no timeout.
        except KeyboardInterrupt:
            pass
    return session.marks.path


@contextmanager
def serving(session: Session, port: int = 0) -> Iterator[Server]:
    """Serve on loopback, from another thread, until the block ends. Port 0 takes any free one."""
    with _listen(port) as listener, TemporaryDirectory(prefix="avfeat-previews-") as previews:
        session.start()
        token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
        app = Guard(make_app(session, Media(Path(previews)), token), token, port)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", proxy_headers=False, log_config=None, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield Server(f"http://127.0.0.1:{port}/{token}/", thread)
        finally:
            session.close()
            server.should_exit = True
            thread.join()


def _listen(port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise UsageError(f"--port takes a number up to 65535; got {port}.")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise AvfeatError(
            f"Cannot listen on port {port}: {error.strerror}. Name another, or leave out --port."
        ) from error
    # asyncio does not set this for a socket that it is given, and each answer would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _default_labels(inputs: list[PathLike]) -> str:
    """Named for the footage's whole path, since two cameras' folders often hold files of the same names."""
    places = [locate(each) for each in inputs]
    return f"{places[0].stem[:60] or 'footage'}-{key_of(sorted(ascii(str(place)) for place in places))[:4]}-labels.csv"
