"""Take the README's picture of a report. Needs Chromium on the PATH."""

import argparse
import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).resolve().parents[1] / "docs" / "report.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, metavar="REPORT_DIR")
    parser.add_argument("--out", type=Path, default=PICTURE, help="default: docs/report.png")
    parser.add_argument("--at", default="", metavar="HASH", help="what follows # in a page's link")
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--all", action="store_true", help="also operators that never diverge")
    args = parser.parse_args()
    index = args.report.resolve() / "index.html"
    if not index.is_file():
        parser.error(f"{args.report} holds no index.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(
            viewport={"width": 1280, "height": 720}, color_scheme="dark" if args.dark else "light"
        )
        page.goto(f"{index.as_uri()}#{args.at}")
        if not args.all and not args.at:
            page.check("#only-divergent")
            page.mouse.move(0, 0)
        page.screenshot(path=args.out)
        browser.close()
    print(f"Wrote {args.out} ({args.out.stat().st_size // 1024} KiB)")


if __name__ == "__main__":
    main()
