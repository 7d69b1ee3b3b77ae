"""The page that `shoal report` writes, as Chromium reads it."""

import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from command import write_jsonl

HOSTILE = "<img src=x onerror=\"document.title='run'\"><script>alert(1)<\\script> &amp; {0} -->"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def make_run(folder, steps, recipe="lr = 1e-3", **extra):
    folder.mkdir()
    (folder / "recipe.toml").write_text(recipe)
    common = {"lr": 1e-3, "grad_norm": 1.0, "tokens": 64, "targets": 60, "seconds": 0.1}
    rows = [{"step": step, "loss": 1 + 9 / step, **common, **extra} for step in range(1, steps + 1)]
    write_jsonl(folder / "metrics.jsonl", [*rows, {"step": steps, "valid_loss": 1.5}])
    return folder


def in_chromium(path):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={path.parent / 'profile'}",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    done = subprocess.run(
        [chromium, *flags, "--dump-dom", path.as_uri()], capture_output=True, timeout=120, check=True
    )
    return Page(done.stdout.decode())


def test_a_browser_shows_users_text_as_text(shoal, tmp_path):
    system = "</td></table><script>alert(2)</script>"
    experts = make_run(
        tmp_path / HOSTILE, 500, f"system = '{system}'", aux_loss=2.1, expert_load=[[0.7, 0.3]]
    )
    dense = make_run(tmp_path / "dense", 1)
    shoal("report", experts, dense, "--out", tmp_path / "page.html")

    page = in_chromium(tmp_path / "page.html")
    assert page.texts.count(str(experts)) == 3  # summary, expert load and settings
    assert {system, "70.0%", "Settings that differ"} <= set(page.texts)
    assert page.tags.count("svg") == 7
    assert not {"script", "img", "link", "iframe"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes


def test_unfinished_and_diverged_runs_are_reported(shoal, tmp_path):
    diverged = make_run(tmp_path / "diverged", 3, loss=None, grad_norm=None, skipped=True)
    with (diverged / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "lo')
    started = tmp_path / "started"
    started.mkdir()
    (started / "recipe.toml").write_text("steps = 5")

    assert shoal.json("report", diverged, started, cwd=tmp_path) == {"report": "report.html", "runs": 2}
    texts = [text.strip() for text in Page((tmp_path / "report.html").read_text()).texts]
    assert texts.count("unfinished") == 2
    assert "3 skipped" in texts


def test_a_folder_that_is_no_run_is_refused(shoal, tmp_path):
    assert "is not a run" in shoal.refuses("report", tmp_path, cwd=tmp_path)
    assert not (tmp_path / "report.html").exists()
