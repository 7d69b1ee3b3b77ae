"""The chat page, in Chromium."""

import json

import pytest
from parrot import MARKUP
from playwright.sync_api import expect
from serving import CHAT, PATIENCE, Server

expect.set_options(timeout=PATIENCE * 1000)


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
        expect(page.get_by_label("Model", exact=True)).to_have_text("<i>parrot")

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


def test_the_stop_button_and_a_reload_cancel(shoal, tiny_model, page):
    with Server(shoal, tiny_model(max_position_embeddings=1 << 18), "--max-batch", 1) as server:
        page.goto(server.url)
        with server.begin(prompt="a" * ((1 << 18) - 1)):
            server.wait_for(answers_running=1)
            say(page, "Hello")
            server.wait_for(answers_waiting=1)
            page.locator("#send").click()
            server.wait_for(answers_cancelled_total=1, answers_waiting=0)
        expect(page.locator("#send")).to_have_text("Send")

        page.get_by_text("Settings").click()
        page.get_by_label("Temperature").fill("0")
        say(page, "go")
        expect(page.locator(".text")).not_to_be_empty()
        page.reload()
        expect(page.locator(".note")).to_have_text("stopped")
        expect(page.locator(".text")).not_to_be_empty()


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


@pytest.fixture(scope="module")
def served_page(shoal, parrot_run):
    with Server(shoal, parrot_run) as server:
        _, headers, body = server.send("GET", "/")
    return {"body": body, "headers": dict(headers)}


def events(*chunks):
    """Text is a piece of the answer, and anything else a whole chunk."""
    wholes = ({"choices": [{"delta": {"content": c}}]} if isinstance(c, str) else c for c in chunks)
    return "".join(f": keep-alive\n\ndata: {json.dumps(whole)}\n\n" for whole in wholes)


class Script:
    """Stands in for the server, on an origin that browsers do not trust as they do localhost."""

    def __init__(self, served_page):
        self.served_page = served_page
        self.models = ["base", "tuned"]
        self.requests, self.strays = [], []
        self.reply = lambda request: [f"{request['model']} {len(self.requests)}"]

    def handle(self, route):
        path = route.request.url.removeprefix("http://chat.test")
        if path == "/":
            route.fulfill(**self.served_page)
        elif path == CHAT:
            self.requests.append(route.request.post_data_json)
            route.fulfill(body=events(*self.reply(self.requests[-1])) + "data: [DONE]\n\n")
        else:
            self.strays += [] if path in ("/v1/models", "/cluster") else [path]
            route.fulfill(json={"data": [{"id": name} for name in self.models]})

    def last_history(self, model):
        request = next(request for request in reversed(self.requests) if request["model"] == model)
        return [message["content"] for message in request["messages"]]


@pytest.fixture
def script(page, served_page):
    made = Script(served_page)
    page.route("**/*", made.handle)
    page.goto("http://chat.test/")
    expect(page.locator("#model")).to_have_value("base")
    yield made
    assert not made.strays


def answer_to(page, script, text):
    """The page's rendering of an answer."""
    script.reply = lambda _: [text, {"choices": [], "usage": {"completion_tokens": 1}}]
    page.get_by_text("New chat").click()
    say(page, "go")
    expect(page.locator(".note")).to_contain_text("1 token")
    return page.locator(".text")


OUTLINE = """(root) => {
  const outline = (node) => node.data ?? (node.className === "caption" ? node.firstChild.textContent + ":"
    : `${node.localName}(${[...node.childNodes].map(outline).join("")})`);
  return outline(root).slice(4, -1);
}"""
PLAIN = "snake_case_name, 2*3*4, a * b * c, x**2 + y**2, f(*args, **kwargs), __init__.py, \\(x\\), a[1](b)"
RENDERINGS = {
    PLAIN: f"p({PLAIN})",
    "## One *a* ##\ntext\n\n---\n#tag": "h2(One em(a))p(text)hr()p(#tag)",
    "***a** b* _c_ ~~d~~ \\*e\\* 这**是**的": "p(em(strong(a) b) em(c) del(d) *e* 这strong(是)的)",
    "`*a*` `` ` `` `open": "p(code(*a*) code(`) `open)",
    "````md\n```\n# a\n````\nb": "div(md:pre(code(```\n# a)))p(b)",
    "```py\nif a: # <b>": "div(py:pre(code(span(if) a: span(# <b>))))",
    "1. a\n  - b\n    - c\n\n2. d\n   ```\n    e\n   ```\nf": (
        "ol(li(p(a)ul(li(p(b)ul(li(p(c))))))li(p(d)div(:pre(code( e)))))p(f)"
    ),
    "> a\n> > b\n> - c": "blockquote(p(a)blockquote(p(b))ul(li(p(c))))",
    "| a | b |\n|---|--:|\n| `c\\|d` | **e** |": "div(table(tr(th(a)th(b))tr(td(code(c|d))td(strong(e)))))",
}


def test_markdown(page, script):
    for text, outline in RENDERINGS.items():
        assert answer_to(page, script, text).evaluate(OUTLINE) == outline


def test_only_plain_links_are_made_and_nothing_is_loaded(page, script):
    inert = f"[a](javascript:alert(1)) [b](data:text/html,x) [c](//chat.test/c) {MARKUP}"
    links = "![d](http://chat.test/d.png) [**e**](mailto:e@chat.test) (https://chat.test/f_(g))."
    answer = answer_to(page, script, f"{inert} {links}")
    assert answer.evaluate(OUTLINE) == f"p({inert} a(d) a(strong(e)) (a(https://chat.test/f_(g))).)"
    assert answer.locator("a").evaluate_all("(links) => links.map((a) => [a.href, a.rel])") == [
        [address, "noopener noreferrer"]
        for address in ("http://chat.test/d.png", "mailto:e@chat.test", "https://chat.test/f_(g)")
    ]


def test_odd_text_is_shown_to_its_end(page, script):
    pieces = ["> ", "- ", "*a ", "[", "](", "_a *b ", "` ``", "a~~", " ", "|", "**a *"]
    text = "\n\n".join(piece * 5000 + "x" for piece in pieces)
    assert answer_to(page, script, text + "\n\n**end**").locator("strong").last.text_content() == "end"


def test_a_growing_answer_keeps_its_nodes_and_folds_its_reasoning(page, script):
    page.evaluate("""() => {
      const body = new ReadableStream({start(stream) { window.stream = stream; }});
      window.fetch = async () => new Response(body.pipeThrough(new TextEncoderStream()));
    }""")

    def stream(*chunks):
        page.evaluate("(text) => [...text].forEach((letter) => stream.enqueue(letter))", events(*chunks))

    page.get_by_label("Message", exact=True).fill("go")
    page.keyboard.press("Enter")
    stream({"choices": [{"delta": {"reasoning_content": "hmm"}}]})
    expect(page.get_by_text("hmm")).to_be_visible()
    stream("Chosen\n```\nfir")
    expect(page.locator("pre")).to_have_text("fir")
    expect(page.get_by_text("hmm")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    page.get_by_text("Chosen").select_text()
    stream("st\n```\nmore", {"error": {"message": "A rank was lost."}})
    expect(page.locator(".failure")).to_have_text("A rank was lost.")
    expect(page.locator("pre")).to_have_text("first")
    expect(page.get_by_text("hmm")).to_be_visible()
    assert page.evaluate("getSelection().toString().trim()") == "Chosen"


def test_copying_without_a_secure_origin(page, script):
    assert not page.evaluate("isSecureContext")
    text = "**Run**\n```sh\nls\n\tpwd\n```"
    answer_to(page, script, text)
    for button, copied in (("Copy code", "ls\n\tpwd"), ("Copy answer", text)):
        page.get_by_label(button).click()
        expect(page.get_by_label(button)).to_have_attribute("data-said", "Copied")
        page.locator("#prompt").clear()
        page.keyboard.press("Control+V")
        expect(page.locator("#prompt")).to_have_value(copied)


def test_a_reload_keeps_all_but_the_key(page, script):
    page.get_by_text("Settings").click()
    page.get_by_label("System message").fill("S")
    page.get_by_label("API key").fill("secret")
    page.locator("#model").select_option("tuned")
    say(page, "one")
    expect(page.locator(".text")).to_have_text("tuned 1")
    page.locator("#prompt").fill("draft")
    page.reload()
    expect(page.locator("#prompt")).to_have_value("draft")
    expect(page.locator("#key")).to_have_value("")
    assert "secret" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    say(page, "two")
    expect(page.locator(".text")).to_have_text(["tuned 1", "tuned 2"])
    assert script.last_history("tuned") == ["S", "one", "tuned 1", "two"]

    page.get_by_text("New chat").click()
    script.models = ["newer"]
    page.reload()
    expect(page.locator("#model")).to_have_value("newer")
    expect(page.locator(".turn")).to_have_count(0)


def test_side_by_side_each_model_has_its_own_history(page, script):
    script.reply = lambda request: [f"{request['model']} {request['messages'][-1]['content']}"]
    say(page, "a")
    page.get_by_text("Compare").click()
    say(page, "b")
    say(page, "c")
    expect(page.locator(".text")).to_have_text(["base a", "base b", "tuned b", "base c", "tuned c"])
    left, right = (answer.bounding_box() for answer in page.locator(".answer").all()[-2:])
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]

    script.reply = lambda _: ["again"]
    page.get_by_text("Regenerate").nth(1).click()
    expect(page.locator(".pair").last.locator(".text")).to_have_text(["base c", "again"])
    assert script.last_history("base") == ["a", "base a", "b", "base b", "c"]
    assert script.last_history("tuned") == ["a", "base a", "b", "tuned b", "c"]

    script.reply = lambda request: [
        {"error": {"message": "Gone."}} if request["model"] == "tuned" else "fine"
    ]
    page.get_by_text("Regenerate").nth(1).click()
    expect(page.get_by_role("alert")).to_have_text("Gone.")
    expect(page.locator(".text").last).to_have_text("again")
    say(page, "d")
    say(page, "e")
    expect(page.locator(".failure")).to_have_text(["Gone.", "Gone."])
    assert script.last_history("tuned")[-3:] == ["c", "again", "e"]
