"""Make the README's picture: the explain page's word alignment. Needs Playwright, and Chromium on PATH.

python scripts/screenshot_explain.py MODEL "My sister is reading a book." docs/images/explain.png --target de
"""

import argparse
import io
import shutil

from PIL import Image
from playwright.sync_api import sync_playwright

from vanilla_transformer import Translator
from vanilla_transformer.explain import explain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("output")
    parser.add_argument("--target", help="the language to write, if the model has several")
    parser.add_argument("--layer", help="the decoder layer, from 1 (default: as the page opens)")
    parser.add_argument("--head", help="the head, from 1 (default: as the page opens)")
    args = parser.parse_args()
    trace = explain(Translator.from_pretrained(args.model), args.text, target=args.target)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 900}, device_scale_factor=1.5)
        page.set_content(trace.to_html())
        page.wait_for_selector("body:not([aria-busy])")
        for picker, value in (("#decoder-layer", args.layer), ("#decoder-head", args.head)):
            if value:
                page.select_option(picker, value)
        framed = ".bar { position: static } #source-attention { padding: 1px 24px } h3 { margin-top: 16px }"
        page.add_style_tag(content=framed)
        picture = page.locator("#source-attention").screenshot()
    Image.open(io.BytesIO(picture)).convert("RGB").quantize(256).save(args.output, optimize=True)


if __name__ == "__main__":
    main()
