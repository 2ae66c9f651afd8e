"""The review app, in a real browser."""

import csv
import re
import threading

import av
import numpy as np
import pytest
from playwright.sync_api import expect

import avfeat
from avfeat.api.search import Search
from avfeat.media import synthetic
from avfeat.observer import Progress
from tests.browser import frame_shown, open_page
from tests.helpers import write_video
from tests.review.conftest import HOSTILE, SAID

expect.set_options(timeout=60_000)
BALL = "a cartoon of a red ball"


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [(r["video"].lstrip("'"), float(r["start"]), float(r["end"]), r["score"]) for r in csv.DictReader(file)]


def listed(page):
    spans = page.locator(".card").evaluate_all("cards => cards.map(card => card.moment)")
    return [(span["video"], span["start"], span["end"]) for span in spans]


def mark(page, key, message):
    page.evaluate("document.querySelector('#message').textContent = ''")
    page.keyboard.press(key)
    expect(page.locator("#message")).to_contain_text(message)


def show_all(page):
    with page.expect_response("**/rank"):
        page.get_by_text("Show weaker matches").click()
    expect(page.get_by_text("Show weaker matches")).to_be_hidden()


def test_marks_by_keyboard_are_saved_rerank_as_find_does_and_survive_a_restart(browser, serve, balls, tmp_path):
    labels = tmp_path / "labels.csv"
    with serve(balls, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#extraction")).to_be_hidden()
        expect(page.locator(".card .name", has_text=HOSTILE).first).to_have_text(HOSTILE)
        expect(page.locator(".card")).to_have_count(3)
        expect(page.locator("#grid .card:focus")).to_have_count(1)
        page.keyboard.press("Home")
        first = listed(page)[0]
        mark(page, "k", "Kept")
        second = listed(page)[0]
        mark(page, "x", "Rejected")
        assert rows(labels) == [(*first, "1"), (*second, "0")]

        show_all(page)
        found = avfeat.find(balls, prompt=BALL, labels=labels, min_score=0, top=25)
        assert [(moment.video, moment.start, moment.end) for moment in found] == [first, *listed(page)]
        unlearned = avfeat.find(balls, prompt=BALL, min_score=0, top=25)
        assert [moment.score for moment in found][1:] != [moment.score for moment in unlearned][2:]

        page.keyboard.press("u")
        expect(page.locator("#kept-summary")).to_contain_text("0 rejected")
        assert rows(labels) == [(*first, "1")]
        assert all(request.startswith((url, "data:")) for request in page.requested)
    with serve(balls, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#kept .name")).to_have_text([first[0]])


def test_searching_for_words_nothing_and_highlights(browser, serve, balls_store):
    with serve(balls_store) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#heading")).to_have_text("Highlights")
        page.keyboard.press("/")
        page.keyboard.type("a submarine under the ice\n")
        expect(page.locator("#empty")).to_have_text("No convincing match in 3 videos.")
        page.fill("[name=prompt]", "")
        page.fill("[name=said]", "a ball")
        page.keyboard.press("Enter")
        expect(page.locator(".card .words")).to_have_text([" ".join(SAID)])
        page.fill("[name=sound]", "aplauze and such")
        page.keyboard.press("Enter")
        expect(page.locator("#empty.error")).to_be_visible()


def test_a_videos_own_view_trims_a_moment_and_marks_a_missed_one(browser, serve, balls_store, tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text(f'video,start,end,score\n"{HOSTILE}",2,6,1\nb.mp4,8,12,1\n')
    with serve(balls_store, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#kept li")).to_have_count(2)
        page.keyboard.press("l")
        page.keyboard.press("Enter")
        expect(page.locator("#detail-name")).to_have_text(HOSTILE)
        expect(page.locator(".sentence")).to_have_text([f"0:12.0 {' '.join(SAID)}"])
        expect(page.locator(".shot").first).to_be_visible()
        assert page.locator("#detail .scores").get_attribute("d")
        for key in ("ArrowRight", "i", "k"):
            page.keyboard.press(key)
        expect(page.locator("#detail-message")).to_have_text("Kept 0:03.0 to 0:06.0, in place of 0:02.0 to 0:06.0.")
        page.click(".sentence")
        page.fill("#trim [name=end]", "0:15,5")
        page.keyboard.press("Enter")
        expect(page.locator("#detail-marks li")).to_have_count(2)
        assert rows(labels) == [(HOSTILE, 3, 6, "1"), ("b.mp4", 8, 12, "1"), (HOSTILE, 12, 15.5, "1")]
        page.keyboard.press("Escape")
        expect(page.locator("#kept .open").first).to_be_focused()


def test_no_mark_in_a_videos_own_view_is_lost(browser, serve, balls_store, tmp_path):
    def mark_span(start, end, button):
        page.fill("#trim [name=start]", str(start))
        page.fill("#trim [name=end]", str(end))
        page.click(f"#{button}-span")

    labels, held = tmp_path / "labels.csv", []
    labels.write_text("video,start,end,score\nb.mp4,2,8,1\ngone.mp4,0,1,1\n")
    with serve(balls_store, prompt=BALL) as url, open_page(browser) as page:
        page.route("**/track?*name=words*", lambda route: route.fulfill(json={"events": []}))
        page.goto(url)
        expect(page.locator("#kept-summary")).to_contain_text("Not used: 1")
        page.click("#kept .open")
        page.route("**/rank", lambda route: held.append(route))  # as if ranking were slow
        mark_span(4, 5, "reject")
        mark_span(10, 12, "keep")
        mark_span(11.9, 14, "keep")
        expect(page.locator("#detail svg")).to_be_focused()
        page.keyboard.press("u")
        page.keyboard.press("k")
        mark_span(0, 15, "reject")
        expect(page.locator("#detail-marks li").first).to_contain_text("Rejected 0:00.0")
        page.unroute_all(behavior="ignoreErrors")
    expected = [(2, 8, "1"), (0, 1, "1"), (4, 5, "0"), (10, 12, "1"), (11.9, 14, "1"), (0, 15, "0")]
    assert [row[1:] for row in rows(labels)] == expected


def test_the_page_follows_edits_of_the_labels_file_and_names_a_typo(browser, serve, balls_store, tmp_path):
    labels = tmp_path / "labels.csv"
    with serve(balls_store, prompt=[BALL, "a red ball"]) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator(".card").first).to_be_visible()
        labels.write_text("video,start,end\nb.mp4,2,4\nc.mp4,2,4\n")
        page.select_option("#export select", "csv")
        page.click("#export button")
        expect(page.locator("#written")).to_contain_text("2 of your moments")
        expect(page.locator("#kept li")).to_have_count(2)
        labels.write_text("video,start,end\nb.mp4,abc,4\n")
        page.reload()
        expect(page.locator("#message")).to_contain_text("line 2: the start 'abc' is not a time")


def test_the_kept_list_is_reordered_exported_and_trained_on(browser, serve, balls, tmp_path):
    start, end = synthetic.highlight_of(1)
    (tmp_path / "labels.csv").write_text(
        f"video,start,end,score\nb.mp4,{start},{end},1\nc.mp4,15,16,1\nb.mp4,0,4,0\nelsewhere.mp4,0,1,1\n"
    )
    (tmp_path / "reel.csv").write_text("mine")
    with serve(balls, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#heading")).to_contain_text(BALL)
        expect(page.locator("#extraction")).to_be_hidden()
        page.locator("#kept .down").first.press("Enter")
        expect(page.locator("#kept .name")).to_have_text(["c.mp4", "b.mp4"])
        expect(page.locator("#kept .down").last).to_be_focused()
        names = {"csv": "reel-2.csv", "each": "moments"} | {e: f"reel.{e}" for e in ("mp4", "xml", "edl", "otio")}
        for format, name in names.items():
            page.select_option("#export select", format)
            page.click("#export button")
            expect(page.locator("#written")).to_contain_text(f"Wrote {tmp_path / name}:")
        page.click("#save-detector")
        expect(page.locator("#written")).to_contain_text(f"Wrote {tmp_path / 'detector'}.")
    assert [row[:3] for row in rows(tmp_path / "reel-2.csv")] == [("c.mp4", 15, 16), ("b.mp4", start, end)]
    assert ((tmp_path / "reel.csv").read_text(), len(list((tmp_path / "moments").glob("*.mp4")))) == ("mine", 2)
    with av.open(str(tmp_path / "reel.mp4")) as reel:
        assert reel.duration / av.time_base == pytest.approx(5, abs=0.1)
    (unseen,) = avfeat.find(balls / HOSTILE, run=tmp_path / "detector", min_score=0, top=1)
    assert synthetic.highlight_of(0)[0] <= (unseen.start + unseen.end) / 2 <= synthetic.highlight_of(0)[1]


KINDS = {
    "plain.mp4": {},
    "hevc.mp4": {"codec": "libx265", "audio": "aac"},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le", "audio": "pcm_s16le"},
    "stream.ts": {"times": 10 + np.arange(90) / 10},
    "late.mp4": {"times": 10 + np.arange(90) / 10},
}


def test_every_kind_of_file_plays_from_the_right_frame_and_on_through_previews(browser, serve, tmp_path):
    for name, options in KINDS.items():
        write_video(tmp_path / "kinds" / name, 9, 10, **options)
    (tmp_path / "labels.csv").write_text("video,start,end\n" + "".join(f"{name},7.05,8\n" for name in KINDS))
    with serve(tmp_path / "kinds", prompt=BALL) as url, open_page(browser, hold_still=False) as page:
        page.route("**/track?*name=words*", lambda route: route.fulfill(json={"events": []}))
        page.goto(url)
        expect(page.locator("#heading")).to_contain_text(BALL)
        expect(page.locator("#extraction")).to_be_hidden()
        page.wait_for_function("() => [...document.querySelectorAll('#kept img')].every(image => image.naturalWidth)")
        video = page.locator("#detail video")
        for place, name in enumerate(KINDS):
            page.locator("#kept .open").nth(place).click()
            assert (name, frame_shown(video)) == (name, 70)
            assert video.get_attribute("src").startswith("file?") == (name == "plain.mp4")
            if name == "prores.mov":  # Its span crosses from one preview into the next.
                page.fill("#trim [name=start]", "5.7")
                page.fill("#trim [name=end]", "6.4")
                page.click("#play-span")
                expect(page.locator("#detail svg")).to_have_attribute("aria-valuetext", re.compile(r"0:06\.[4-9]"))
                expect(video).to_have_js_property("paused", True)
            page.keyboard.press("Escape")
            expect(video).to_be_hidden()


def test_a_moment_plays_in_its_card(browser, serve, balls_store):
    with serve(balls_store, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator(".card").first).to_be_focused()
        page.keyboard.press("ArrowRight")
        page.keyboard.press(" ")
        video = page.locator(".card").nth(1).locator("video")
        expect(video).to_have_js_property("currentTime", listed(page)[1][1] - 0.5)


def test_results_appear_as_videos_finish_and_extraction_can_be_cancelled(browser, serve, balls_store, monkeypatch):
    go_on, read = threading.Event(), Search.read

    def slow_read(*arguments, **options):
        with Progress("Extracting", 3) as progress:
            for video in read(*arguments, **options):
                yield video
                while not go_on.wait(0.02):
                    progress.update(1, "a while")

    monkeypatch.setattr(Search, "read", slow_read)
    with serve(balls_store, prompt=BALL) as url, open_page(browser) as page:
        page.goto(url)
        expect(page.locator("#extraction-text")).to_have_text("1 of 3 videos are ready. Extracting: a while")
        expect(page.locator(".card")).to_have_count(1)
        page.click("#cancel")
        expect(page.locator("#extraction-text")).to_contain_text("cancelled")
        go_on.set()
        page.keyboard.press("Enter")
        expect(page.locator(".card")).to_have_count(3)
        expect(page.locator("#extraction")).to_be_hidden()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_fits_a_phone_in_light_and_dark(browser, serve, balls_store, scheme):
    options = {"viewport": {"width": 360, "height": 740}, "color_scheme": scheme}
    with serve(balls_store, prompt=BALL) as url, open_page(browser, **options) as page:
        page.goto(url)
        page.locator(".card .keep").first.click()
        expect(page.locator("#kept li")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.locator(".card .open").first.click()
        expect(page.locator(".shot").first).to_be_visible()
        assert page.locator("#detail").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")
        red = page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))")
        assert (red < 128) == (scheme == "dark")
