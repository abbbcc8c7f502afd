"""Make the picture of the server's page. Needs Playwright, Chromium on PATH, and a running server.

vanilla-transformer serve --model MODEL --memory MEMORY --corrections corrections.jsonl
python scripts/screenshot_serving.py "Text to type." docs/images/serve.png
"""

import argparse
import io
import shutil

from PIL import Image
from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("text")
    parser.add_argument("output")
    parser.add_argument("--url", default="http://127.0.0.1:5000/")
    args = parser.parse_args()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 600})
        page.goto(args.url)
        page.wait_for_selector("#source option", state="attached")
        page.fill("#input", args.text)
        page.wait_for_selector("#copy:enabled")
        picture = page.screenshot(full_page=True)
    Image.open(io.BytesIO(picture)).convert("RGB").quantize(256).save(args.output, optimize=True)


if __name__ == "__main__":
    main()
