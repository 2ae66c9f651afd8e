"""The page's requests. Each route checks its arguments, calls the session, and encodes the answer."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from avfeat.errors import AvfeatError
from avfeat.review import outputs
from avfeat.review.media import Media
from avfeat.review.session import Question, Session, UnknownVideoError
from avfeat.search.query import Mark

_STATIC = Path(__file__).parent / "static"


class _Nothing(Struct):
    pass


class _Rank(Question, frozen=True):
    count: Annotated[int, Meta(ge=1, le=10_000)] = 24
    weak: bool = False


class _Curve(Question, frozen=True, kw_only=True):
    video: str


class _Video(Struct):
    video: str


class _Thumbnail(_Video):
    seconds: Annotated[float, Meta(ge=0)]


class _Preview(_Video):
    part: Annotated[int, Meta(ge=0, le=1 << 20)]


class _Track(_Video):
    name: Literal["shots", "words"]
    compute: bool


class _NewMark(Struct):
    mark: Mark
    replaces: Mark | None = None


class _Export(Struct):
    format: outputs.Format
    captions: bool = False


class _Handlers:
    """Each takes one argument, whose annotation says what the request must hold."""

    def __init__(self, session: Session, media: Media) -> None:
        self.session, self.media = session, media

    def index(self, _: _Nothing) -> Response:
        return FileResponse(_STATIC / "index.html")

    def start(self, _: _Nothing) -> Any:
        return msgspec.structs.asdict(self.session.first_question()) | {"labels": str(self.session.marks.path)}

    def status(self, _: _Nothing) -> Any:
        return self.session.loader.status()

    def cancel(self, nothing: _Nothing) -> Any:
        self.session.loader.cancel()
        return self.status(nothing)

    def resume(self, nothing: _Nothing) -> Any:
        self.session.loader.resume()
        return self.status(nothing)

    def rank(self, asked: _Rank) -> Any:
        return self.session.rank(asked, asked.count, asked.weak)

    def curve(self, asked: _Curve) -> Any:
        result = self.session.result(asked.video, asked)
        return {"times": result.times.tolist() if result else [], "scores": result.scores.tolist() if result else []}

    def track(self, asked: _Track) -> Any:
        return {"events": self.session.events(asked.video, asked.name, asked.compute)}

    def facts(self, asked: _Video) -> Any:
        return self.media.facts(self.session.entry(asked.video))

    def thumbnail(self, asked: _Thumbnail) -> Response:
        jpeg = self.media.thumbnail(self.session.entry(asked.video), asked.seconds)
        return Response(jpeg, media_type="image/jpeg")

    def file(self, asked: _Video) -> Response:
        path, media_type = self.media.file(self.session.entry(asked.video))
        return FileResponse(path, media_type=media_type)

    def preview(self, asked: _Preview) -> Response:
        return FileResponse(self.media.preview(self.session.entry(asked.video), asked.part), media_type="video/mp4")

    def marks(self, _: object) -> Any:
        file = self.session.marks
        return {"marks": file.read(), "others": file.count_others(), "can_undo": file.can_undo}

    def add_mark(self, asked: _NewMark) -> Any:
        self.session.add_mark(asked.mark, asked.replaces)
        return self.marks(asked)

    def remove_mark(self, mark: Mark) -> Any:
        self.session.marks.remove(mark)
        return self.marks(mark)

    def swap_marks(self, pair: tuple[Mark, Mark]) -> Any:
        self.session.marks.swap(*pair)
        return self.marks(pair)

    def undo(self, nothing: _Nothing) -> Any:
        self.session.marks.undo()
        return self.marks(nothing)

    def export(self, asked: _Export) -> Any:
        return {"message": outputs.export(self.session, asked.format, asked.captions)}

    def detector(self, _: _Nothing) -> Any:
        return {"message": outputs.save_detector(self.session)}


def make_app(session: Session, media: Media, token: str) -> Starlette:
    handlers = _Handlers(session, media)
    routes = [
        _route("GET", "/", handlers.index),
        _route("GET", "/start", handlers.start),
        _route("GET", "/status", handlers.status),
        _route("GET", "/track", handlers.track),
        _route("GET", "/facts", handlers.facts),
        _route("GET", "/thumbnail", handlers.thumbnail),
        _route("GET", "/file", handlers.file),
        _route("GET", "/preview", handlers.preview),
        _route("GET", "/marks", handlers.marks),
        _route("POST", "/rank", handlers.rank),
        _route("POST", "/curve", handlers.curve),
        _route("POST", "/cancel", handlers.cancel),
        _route("POST", "/resume", handlers.resume),
        _route("POST", "/marks/add", handlers.add_mark),
        _route("POST", "/marks/remove", handlers.remove_mark),
        _route("POST", "/marks/swap", handlers.swap_marks),
        _route("POST", "/marks/undo", handlers.undo),
        _route("POST", "/export", handlers.export),
        _route("POST", "/detector", handlers.detector),
    ]
    folders = [
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/shared", StaticFiles(packages=[("avfeat.highlights", "web")])),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=[*routes, *folders])])


def _route(method: str, path: str, handler: Callable[[Any], Any]) -> Route:
    (parameter,) = signature(handler).parameters.values()
    kind = Any if parameter.annotation is object else parameter.annotation

    async def endpoint(request: Request) -> Response:
        try:
            if method == "GET":
                asked = msgspec.convert(dict(request.query_params), kind, strict=False)
            else:
                asked = msgspec.json.decode(await request.body(), type=kind)
            answer = await run_in_threadpool(handler, asked)
        except UnknownVideoError as error:
            return PlainTextResponse(str(error), status_code=404)
        except (AvfeatError, msgspec.MsgspecError) as error:
            return PlainTextResponse(str(error).encode(errors="replace"), status_code=400)
        if isinstance(answer, Response):
            return answer
        return Response(msgspec.json.encode(answer), media_type="application/json")

    return Route(path, endpoint, methods=[method])
