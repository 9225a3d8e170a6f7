"""Draws docs/images/report.png and graph.png, from reports on simulated logs. It needs playwright and chromium."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from offline_agent import traces
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    log, report = Path(folder, "agent.jsonl"), Path(folder, "report.html")
    log.write_text("".join(f"{json.dumps(trace)}\n" for trace in traces(1000)))
    command = ["analyze", str(log), "--catalog", "builtin:travel", "--html", str(report)]
    subprocess.run([sys.executable, "-m", "refraction", *command], check=True, stdout=subprocess.DEVNULL)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    page.goto(report.as_uri())
    page.get_by_label("status").select_option("repaired")
    page.get_by_label("Search").fill("Fly")
    page.locator(".case", has_text="made_up_assignment").first.click()
    page.evaluate("document.activeElement.blur()")
    PICTURE.parent.mkdir(exist_ok=True)
    page.screenshot(path=PICTURE, full_page=True)

    command = ["analyze", str(PICTURE.parents[2] / "data" / "planted.json"), "--html", str(report)]
    subprocess.run([sys.executable, "-m", "refraction", *command], check=True, stdout=subprocess.DEVNULL)
    page.reload()
    page.locator(".flow").screenshot(path=PICTURE.with_name("graph.png"))
