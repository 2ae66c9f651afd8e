"""The report, in a real browser."""

import json
import shutil

import pytest

import avfeat
from tests.helpers import write_video

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = "<img src=x onerror=alert(1)> #1 100% & <!--"
PROMPT = "</script><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    source = write_video(folder / "footage" / f"{HOSTILE}.webm", 10, 5, codec="libvpx")
    times = [[2 * n, 2 * n + 2] for n in range(5)]
    best = {
        "video": HOSTILE,
        "source": str(source),
        "prompt": PROMPT,
        "scores": [0, 0, 0, 1, 0],
        "unadapted": [0, 0, 0, 0.5, 0],
    }
    lines = [best, *({"video": f"other {n}.mp4", "scores": [n / 2000] * 5} for n in range(999))]
    (folder / "s.jsonl").write_text("\n".join(json.dumps(line | {"times": times}) for line in lines))
    (folder / "labels.csv").write_text(f"video,start,end\n{HOSTILE},6,8\n")
    return avfeat.report(folder / "s.jsonl", folder / "pages" / "report.html", labels=folder / "labels.csv")


def test_names_and_prompts_are_escaped(report):
    assert not any(text in report.read_text() for text in ("<img src=x", PROMPT, "<!--"))


@pytest.mark.skipif(not BROWSER, reason="no Chromium on PATH")
def test_in_a_browser(report):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        page, errors, requests = browser.new_page(), [], []
        page.on("pageerror", errors.append)
        page.on("console", errors.append)
        page.on("request", lambda request: requests.append(request.url))
        page.add_init_script("HTMLMediaElement.prototype.play = async () => {}")  # so that it stays where it seeks
        page.goto(report.as_uri())
        first = page.locator("article").first
        assert (page.inner_text("h1"), first.locator("h2").inner_text(), page.title()) == (PROMPT, HOSTILE, "s.jsonl")
        assert page.locator("article").count() == 25
        assert all(first.locator(f".{curve}").get_attribute("d") for curve in ("scores", "unadapted", "labels"))
        assert first.locator("img").first.evaluate("image => image.naturalWidth") == 176
        first.locator("button").first.click()
        expect(first.locator("video")).to_have_js_property("readyState", 4)
        assert first.locator("video").evaluate("video => video.currentTime") == pytest.approx(6, abs=0.3)
        first.locator("svg").click(position={"x": first.locator("svg").bounding_box()["width"] * 0.2, "y": 9})
        assert first.locator("video").evaluate("video => video.currentTime") == pytest.approx(2, abs=0.1)
        page.click("#next")
        expect(page.locator("#page")).to_have_text("Page 2 of 40")
        page.fill("#filter", "other 998")
        expect(page.locator("article")).to_have_count(1)
    assert errors == []
    assert all(url.startswith(("file:", "data:")) for url in requests)
