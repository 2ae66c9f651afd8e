"""The report, in a real browser."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import avfeat
from avfeat.highlights import page as report_page
from tests.browser import frame_shown, open_page
from tests.helpers import write_video

HOSTILE = "<img src=x onerror=alert(1)> #1 100% & <!--"
PROMPT = "</script><script>document.title='run'</script>"
TIMES = [[2 * n, 2 * n + 2] for n in range(4)] + [[8, 9.8]]


def write_scores(path, lines):
    path.write_text("\n".join(json.dumps({"times": TIMES} | line) for line in lines))
    return path


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    sources = {
        HOSTILE: write_video(folder / "footage" / f"{HOSTILE}.webm", 10, 10, codec="libvpx"),
        "late_start.mp4": write_video(folder / "late.mp4", fps=10, times=10 + np.arange(100) / 10),
        "prores.mov": write_video(folder / "prores.mov", 10, 2, codec="prores", pix_fmt="yuv422p10le", audio="aac"),
        "gone.mp4": folder / "gone.mp4",
    }
    lines = [
        {"video": name, "source": str(source), "scores": [-1e-5, 0, 0, 1 - n / 10, 0]}
        for n, (name, source) in enumerate(sources.items())
    ]
    lines[0] |= {"prompt": PROMPT, "unadapted": lines[0]["scores"], "adaptation": "hallucination"}
    lines += [{"video": "cafe\u0301 terrace.mp4", "scores": [0.5] * 5}]
    lines += [{"video": f"other {n}.mp4", "scores": [n / 2000] * 5} for n in range(995)]
    (folder / "labels.csv").write_text(f"video,start,end\n{HOSTILE},6,8\n")
    scores = write_scores(folder / "s.jsonl", lines)
    return avfeat.report(scores, folder / "pages" / "report.html", labels=folder / "labels.csv")


@pytest.fixture
def page(browser, report):
    with open_page(browser) as page:
        page.goto(report.as_uri())
        yield page
    assert all(url.startswith(("file:", "data:")) for url in page.requested)


def test_names_and_prompts_are_escaped(report):
    assert not any(text in report.read_text() for text in ("<img src=x", PROMPT, "<!--"))


def test_a_card_shows_the_video_in_plain_words(page):
    first = page.locator("article").first
    assert (page.inner_text("h1"), first.locator("h2").inner_text()) == (f"Best moments for “{PROMPT}”", HOSTILE)
    assert page.locator("article").count() == 25
    assert all(first.locator(f".{curve}").get_attribute("d") for curve in ("scores", "unadapted", "labels"))
    assert first.locator("img").first.evaluate("image => image.naturalWidth") == 176
    text = first.inner_text()
    assert ("0:09.8" in text, "hallucination" in text, "-0.0" in page.inner_text("body")) == (True, False, False)


@pytest.mark.parametrize("place", [0, 1], ids=["from zero", "first timestamp at 10 s"])
def test_a_moment_plays_from_just_before_it_and_a_curve_from_the_click(page, place):
    card = page.locator("article").nth(place)
    card.locator("button").first.click()
    assert frame_shown(page.locator("video")) == 55
    card.locator("svg").click(position={"x": card.locator("svg").bounding_box()["width"] * 2.05 / 9.8, "y": 9})
    assert frame_shown(page.locator("video")) == 20


def test_the_player_is_in_view_moves_nothing_and_leaves_one_position_line(page):
    cards = page.locator("article")
    before = cards.nth(1).bounding_box()
    for place in (0, 1):
        cards.nth(place).locator("button").first.click()
        expect(page.locator("video")).to_be_in_viewport(ratio=1)
    assert cards.nth(1).bounding_box() == before
    assert page.locator('.position[d^="M"]').count() == 1


def test_unplayable_and_missing_files_say_what_to_do(page):
    page.locator("article").nth(2).locator("button").first.click()
    expect(page.locator("#dock .problem")).to_contain_text("avfeat review")
    expect(page.locator("video")).to_be_hidden()
    expect(page.locator("article").nth(3)).to_contain_text("make the report again")


def test_the_keyboard_reaches_curves_and_keeps_its_place_after_paging(page):
    page.locator("#order").focus()
    for key in ("Tab", "ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert frame_shown(page.locator("video")) == 30
    page.keyboard.press("Escape")
    page.locator("#next").press("Enter")
    expect(page.locator("#page")).to_have_text("Page 2 of 40")
    page.keyboard.press("Tab")
    expect(page.locator("article svg").first).to_be_focused()


def test_the_filter_takes_words_as_typed_and_survives_back(page):
    for typed in ("other 994 ", "late start", "CAFÉ", "cafe"):
        page.fill("#filter", typed)
        expect(page.locator("article")).to_have_count(1)
    page.goto("data:text/html,elsewhere")
    page.go_back()
    expect(page.locator("#filter")).to_have_value("cafe")
    expect(page.locator("article")).to_have_count(1)
    page.fill("#filter", "submarine")
    expect(page.locator("#nothing")).to_be_visible()


def test_only_the_best_videos_of_a_large_report_have_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "MOST_VIDEOS_WITH_PICTURES", 2)
    monkeypatch.setattr(report_page, "MOST_VIDEOS", 500)
    source = str(write_video(tmp_path / "a.mp4", 10, 2))
    lines = [{"video": f"{n}.mp4", "source": source, "scores": [n / 600, 0, 0, 0, 0]} for n in range(600)]
    text = avfeat.report(write_scores(tmp_path / "s.jsonl", lines), tmp_path / "r.html").read_text()
    assert text.count("data:image/jpeg") == 6
    assert ('"100.mp4"' in text, '"99.mp4"' in text, "best 500 of 600" in text) == (True, False, True)
    assert len(text) < 30_000 + 300 * 500
