"""A real browser, for the report and the review app."""

import base64
import io
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image

from tests.helpers import number_of

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
_SETTLED = """async video => {
  for (let still = 0, tries = 0; still < 5 && tries < 1500; tries++) {
    await new Promise(resolve => setTimeout(resolve, 20));
    still = video.readyState >= 2 && !video.seeking ? still + 1 : 0;
  }
}"""
_SNAPSHOT = """video => {
  const canvas = Object.assign(document.createElement("canvas"), {width: video.videoWidth, height: video.videoHeight});
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.toDataURL();
}"""


@contextmanager
def open_page(browser, hold_still=True, **options):
    """A page that records its requests, and fails the test on a script error. With `hold_still`, videos stay where
    they seek."""
    with browser.new_context(**options) as context:
        page, errors = context.new_page(), []
        page.requested = []
        page.on("pageerror", errors.append)
        page.on("request", lambda request: page.requested.append(request.url))
        if hold_still:
            page.add_init_script("HTMLMediaElement.prototype.play = async () => {}")
        yield page
    assert errors == []


def frame_shown(video):
    """The number burnt into the frame that a <video> shows, once it has finished seeking."""
    video.evaluate(_SETTLED)
    picture = Image.open(io.BytesIO(base64.b64decode(video.evaluate(_SNAPSHOT).partition(",")[2])))
    return number_of(np.asarray(picture))
