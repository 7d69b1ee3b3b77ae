"""The chat page, in Chromium."""

import shutil

import pytest
from parrot import MARKUP
from playwright.sync_api import expect, sync_playwright
from serving import CHAT, PATIENCE, Server

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        errors = []
        tab.on("pageerror", lambda error: errors.extend([error.message]))
        yield tab
        assert not errors


def say(page, text):
    """Returns the request that the page made."""
    expect(page.locator("#send")).to_have_text("Send")
    page.get_by_label("Message", exact=True).fill(text)
    with page.expect_request(f"**{CHAT}") as request:
        page.keyboard.press("Enter")
    return request.value.post_data_json


def test_a_chat_behind_a_key(shoal, parrot_run, page):
    with Server(shoal, parrot_run, "--api-key", "secret", "--name", "<i>parrot") as server:
        page.goto(server.url)
        expect(page.get_by_role("alert")).to_have_text("This server needs its API key.")
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Tab")
        expect(page.get_by_label("Model")).to_have_text("<i>parrot")

        say(page, "think")
        expect(page.locator(".note")).to_contain_text("9 tokens")
        assert page.locator(".thought, .text").all_text_contents() == ["hmm", "yes"]

        page.get_by_text("New chat").click()
        say(page, "markup")
        expect(page.locator(".text")).to_have_text(MARKUP)
        page.get_by_label("Max tokens").fill("2")
        history = say(page, "<b>more</b>")["messages"]
        assert [message["content"] for message in history] == ["markup", MARKUP, "<b>more</b>"]
        expect(page.locator(".note")).to_have_count(2)
        assert (page.locator("img, b, i").count(), page.title()) == (0, "shoal")

        say(page, "x" * 300)
        expect(page.get_by_role("alert")).to_contain_text("maximum context length of 256")
        expect(page.get_by_label("Message", exact=True)).to_have_value("x" * 300)


def test_the_stop_button_cancels(shoal, tiny_model, page):
    with Server(shoal, tiny_model(max_position_embeddings=1 << 18), "--max-batch", 1) as server:
        page.goto(server.url)
        with server.begin(prompt="a", max_tokens=1 << 18, ignore_eos=True):
            server.wait_for(answers_running=1)
            say(page, "Hello")
            server.wait_for(answers_waiting=1)
            page.get_by_text("Stop").click()
            server.wait_for(answers_cancelled_total=1, answers_waiting=0)
        expect(page.locator("#send")).to_have_text("Send")


def test_a_cluster_is_drawn_and_its_names_stay_text(shoal, parrot_run, page):
    figures = {"cores": 4, "free_bytes": 8e9, "gflops": 300, "memory_bytes_per_second": 2e10}
    link = {"address": "10.0.0.2:7447", "link_bytes_per_second": 1.25e8, "latency_seconds": 2e-4}
    nodes = [
        {**figures, **link, "id": "<b>old", "layers": [3, 3]},
        {**figures, "address": None, "id": "desk", "layers": [0, 2]},
    ]
    with Server(shoal, parrot_run) as server:
        assert server.send("GET", "/cluster")[2] == '{"nodes":[]}'
        page.route("**/cluster", lambda route: route.fulfill(json={"state": "2 stages", "nodes": nodes}))
        page.goto(server.url)
        expect(page.locator(".node b")).to_have_text(["desk", "<b>old"])
        expect(page.locator(".node").last).to_contain_text("1.0 Gbit/s · 0.20 ms")
        track, held = (page.locator(name).first.bounding_box()["width"] for name in (".track", ".held"))
        assert held / track == pytest.approx(3 / 4, abs=0.01)
        page.unroute("**/cluster")
