"""How soon the review page shows, and ranks again: python -m benchmarks.review STORE|FOLDER

It starts the command, opens the page in Chromium, and presses keys. Run it twice to measure with a warm cache.
`benchmarks.finding_speed` makes stores of any size.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time

import numpy as np
from playwright.sync_api import Page, sync_playwright

MARKS = 20
# From a key press until the page says that the mark was made, which it does once the new ranking is drawn.
TIME_A_MARK = """key => new Promise(resolve => {
  const started = performance.now();
  new MutationObserver(() => resolve((performance.now() - started) / 1000))
    .observe(document.querySelector("#message"), {childList: true});
  document.querySelector(".card").dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


def measure(page: Page, inputs: str, prompt: str, folder: str) -> None:
    command = [sys.executable, "-m", "avfeat", "review", inputs, "--prompt", prompt, "--no-browser"]
    started = time.perf_counter()
    with subprocess.Popen([*command, "--labels", f"{folder}/labels.csv"], stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(found[0] for line in process.stderr if (found := re.search(r"http://\S+", line))))
            page.wait_for_selector(".card")
            print(f"first moments on screen: {time.perf_counter() - started:.2f} s after the command starts")
            page.wait_for_selector("#extraction", state="hidden")
            print(f"every video ranked: {time.perf_counter() - started:.2f} s")
            seconds = []
            for turn in range(MARKS):
                if not page.locator(".card").count():
                    page.click("#more")
                    page.wait_for_selector(".card")
                seconds.append(page.evaluate(TIME_A_MARK, "k" if turn % 3 else "x"))
            print(f"from a key to the new ranking: median {np.median(seconds):.3f} s, slowest {max(seconds):.3f} s")
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs")
    parser.add_argument("--prompt", default="a dog")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_page()
        page.set_default_timeout(600_000)
        measure(page, arguments.inputs, arguments.prompt, folder)


if __name__ == "__main__":
    main()
