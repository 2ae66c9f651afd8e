"""An S3 server on loopback (moto's), which can be told to fail."""

import logging
import threading
import time
from contextlib import contextmanager

SECRET = "wJalrSecretOfThisTest"


class Server:
    """`fault(method, path)` may return None, a status such as "503", "timeout" (the request takes effect, but no
    answer comes) or "unconditional"."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.fault, self.faults, self.requests = lambda method, path: None, [], []
        self.timeout_seconds = 2
        self._s3 = DomainDispatcherApplication(create_backend_app)
        self._turn = threading.Lock()  # S3's conditional writes are atomic, and moto's are not.
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"

    def environment(self, folder):
        """Explicit keys, and no lookup of any others."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_ACCESS_KEY_ID": "AKIAOFTHISTEST",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "no-credentials"),
            "AWS_TIMEOUT": f"{self.timeout_seconds}s",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def client(self):
        """boto3, which shares no code with avfeat's client."""
        import boto3

        return boto3.client("s3", endpoint_url=self.endpoint, region_name="us-east-1")

    def _answer(self, environ, start_response):
        request = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        self.requests.append(request)
        if fault := self.fault(*request):
            self.faults.append(fault)
        if fault in ("503", "409", "403"):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response(f"{fault} No", [("Content-Type", "application/xml")])
            # S3's refusals quote the request's credentials too.
            return [f"<Error><Message>{environ.get('HTTP_AUTHORIZATION')}</Message></Error>".encode()]
        if fault == "unconditional":
            environ.pop("HTTP_IF_NONE_MATCH", None)
        with self._turn:
            body = list(self._s3(environ, start_response))
        if fault == "timeout":
            time.sleep(self.timeout_seconds + 0.2)
        return body


@contextmanager
def serving():
    server = Server()
    thread = threading.Thread(target=server._http.serve_forever, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server._http.shutdown()
        thread.join()
