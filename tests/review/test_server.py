"""What the server refuses, and the command itself."""

import http.client
import json
import re
import signal
import subprocess
from urllib.parse import quote, urlsplit

import psutil
import pytest

import avfeat
from tests.helpers import AVFEAT


def ask(url, path, body=None, **headers):
    """Sends the path as it is: a browser would tidy it first."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_requests_without_the_token_from_elsewhere_or_for_other_files_are_refused(serve, balls, balls_store, tmp_path):
    secret = balls.parent / "secret.mp4"
    secret.write_bytes((balls / "b.mp4").read_bytes())
    mark = {"mark": {"video": "b.mp4", "start": 0, "end": 1, "keep": True}}
    with serve(balls_store, prompt="a red ball") as url:
        root = urlsplit(url).path
        assert ask(url, f"{root}file?video=b.mp4") == (200, secret.read_bytes())
        assert ask(url, f"{root}file?video=b.mp4", Range="bytes=4-7") == (206, b"ftyp")
        for path in ("/", "/static/app.js", "/file?video=b.mp4", f"{root[:-2]}/marks", f"/x{root}marks"):
            assert ask(url, path)[0] == 403
        assert ask(url, f"{root}marks", Host="example.com")[0] == 403
        for origin in ("http://example.com", "null", "http://127.0.0.1:1"):
            assert ask(url, f"{root}marks/add", mark, Origin=origin)[0] == 403
        for name in ("../secret.mp4", str(secret), f"file://{secret}"):
            for route in ("file", "facts", "thumbnail", "preview"):
                assert ask(url, f"{root}{route}?video={quote(name, '')}&seconds=1&part=0")[0] == 404
        for path in ("static/../server.py", "static/%2e%2e/server.py", "shared/../page.py"):
            assert ask(url, root + path)[0] == 404
        for start, end in ((3, 3), (-1, 2), (50, 60)):
            assert ask(url, f"{root}marks/add", {"mark": mark["mark"] | {"start": start, "end": end}})[0] == 400
    assert not (tmp_path / "labels.csv").exists()


def test_a_changed_file_is_named_and_not_played(serve, balls, tmp_path):
    video = tmp_path / "footage" / "a.mp4"
    video.parent.mkdir()
    video.write_bytes((balls / "b.mp4").read_bytes())
    store = avfeat.extract(video, tmp_path / "store", features="clip").path
    video.write_bytes((balls / "c.mp4").read_bytes())
    with serve(store, prompt="a red ball") as url:
        status, message = ask(url, f"{urlsplit(url).path}file?video=a.mp4")
    assert (status, b"a.mp4 has changed" in message) == (400, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_the_command_listens_on_loopback_and_a_mark_outlives_it(balls_store, tmp_path, stop):
    command = [*AVFEAT, "review", str(balls_store), "--prompt", "a red ball", "--no-browser"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line)))
            assert {each.laddr.ip for each in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
            mark = {"mark": {"video": "b.mp4", "start": 8, "end": 12, "keep": True}}
            assert ask(url, f"{urlsplit(url).path}marks/add", mark)[0] == 200
            process.send_signal(stop)
            assert process.wait(60) == (0 if stop == signal.SIGINT else -stop)
        finally:
            process.kill()
    (labels,) = tmp_path.glob("store-*-labels.csv")
    size = (balls_store.parent / "footage" / "b.mp4").stat().st_size
    assert labels.read_text() == f"video,start,end,score,bytes\nb.mp4,8,12,1,{size}\n"


def test_review_is_the_function_even_after_its_package_is_imported():
    assert avfeat.review.__name__ == "review"
