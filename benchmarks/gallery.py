"""How fast a gallery of VQA's size opens and filters in Chromium: `python -m benchmarks.gallery`."""

import random
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.figures import Figure, table
from vqa.features.images import Reading
from vqa.reporting.gallery import Row, choose, write_gallery
from vqa.reporting.subject import Subject
from vqa.result import Result

QUESTIONS = 200_000
PICTURED = 60
REPEATS = 3
# Each action starts from the whole list.
ACTIONS = {
    "Filter by outcome": "choose('outcome', 'wrong')",
    "Filter by confidence": "choose('from', '50')",
    "Search for a letter": "choose('search', 'w')",
    "Search for two words": "choose('search', 'what word12')",
    "Click a confusion": "document.querySelector('#confusions button').click()",
    "Sort by question": "document.querySelector('th [name=question]').click()",
}
# The second animation frame starts after the first has been drawn.
TIMED = """async () => {
    const choose = (name, value) => Object.assign(document.querySelector("form").elements[name], {value})
        .dispatchEvent(new Event("input", {bubbles: true}));
    const began = performance.now();
    ACTION;
    await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
    return (performance.now() - began) / 1000;
}"""


def synthetic_rows() -> list[Row]:
    """Every question's text is different, which is the page's worst case."""
    rng = random.Random(0)
    rows = []
    for number in range(QUESTIONS):
        truth, guess = (f"answer {int(rng.paretovariate(0.5)) % 3000}" for _ in range(2))
        answer = truth if rng.random() < 0.5 else guess
        words = " ".join(f"word{rng.randrange(5000)}" for _ in range(4))
        rows.append(
            {
                "question_id": 1000 * number,
                "image": f"COCO_val2014_{number // 5:012}.jpg",
                "question": f"What is {words}?",
                "answer": answer,
                "truth": truth,
                "score": float(answer == truth),
                "confidence": rng.random(),
                "seen": rng.randrange(500),
                "question_type": f"type {rng.randrange(65)}",
                "answer_type": rng.choice(["yes/no", "number", "other"]),
            }
        )
    return rows


def write_page(folder: Path) -> Path:
    rng = np.random.default_rng(0)
    Image.fromarray(rng.integers(256, size=(120, 160, 3), dtype=np.uint8)).save(folder / "image.png")
    rows = synthetic_rows()
    explained = [(at, Result("", [], rng.random((2, 14, 14)), [])) for at in choose(rows, PICTURED)]
    subject = Subject("synthetic", "val", "san", "none")
    write_gallery(
        folder / "gallery.html", subject, rows, explained, lambda _: folder / "image.png", Reading()
    )
    return folder / "gallery.html"


def time_visit(page: Page, path: Path) -> dict[str, float]:
    began = time.perf_counter()
    page.goto(path.as_uri())
    page.evaluate(TIMED.replace("ACTION", ""))
    seconds = {"Open": time.perf_counter() - began}
    for name, action in ACTIONS.items():
        page.click("#clear")
        seconds[name] = page.evaluate(TIMED.replace("ACTION", action))
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = write_page(Path(folder))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        print(f"{QUESTIONS:,} questions in {path.stat().st_size / 1e6:.0f} MB, Chromium {browser.version}\n")
        visits = []
        for _ in range(REPEATS):
            with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
                visits.append(time_visit(page, path))
    figures = []
    for name in visits[0]:
        seconds = [visit[name] for visit in visits]
        detail = ", ".join(f"{one:.2f}" for one in seconds)
        figures.append(Figure(name, median(seconds), " s", detail, at_most=3 if name == "Open" else 0.5))
    print(table(figures))


if __name__ == "__main__":
    main()
