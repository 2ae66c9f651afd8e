"""Who may use the server: only a page that it served itself, opened through the address that it printed."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MOST_BODY_BYTES = 1 << 16
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # The page's address holds the token.
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Middleware. The token is the first part of every path: a cookie would also go to other ports on this machine."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self.app, self.token = app, token
        suffix = "" if port == 80 else f":{port}"
        self.hosts = {f"127.0.0.1{suffix}", f"localhost{suffix}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        reason = self._refusal(scope)
        app = PlainTextResponse(reason, status_code=403) if reason else self.app
        await app(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> str:
        headers = Headers(scope=scope)
        # Another site can point its own name at 127.0.0.1, but cannot change the Host or Origin that a browser sends.
        if (host := headers.get("host")) not in self.hosts:
            return "This server answers only to 127.0.0.1 and localhost."
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return "This server answers only to its own page."
        given = scope["path"].lstrip("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), self.token.encode()):
            return "Open the whole address that `avfeat review` printed."
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _MOST_BODY_BYTES:
            return "The request is too large."
        return ""
