"""shoal generate, with a tiny model and against servers on loopback."""

import gzip
import json
import shutil
import signal
import socket
import subprocess
import threading
import time
from email.utils import formatdate

import pytest
from command import read_jsonl, write_jsonl
from mock_endpoint import MockEndpoint, echo

KEY = "sk-0123456789"
CHAT = "/v1/chat/completions"


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def line(name, **body):
    return {"custom_id": name, "method": "POST", "url": CHAT, "body": {"messages": [user(name)], **body}}


def choice(record):
    assert record["error"] is None
    return record["response"]["body"]["choices"][0]


def replies(path):
    return [choice(record)["message"]["content"] for record in read_jsonl(path)]


@pytest.fixture
def server():
    with MockEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def out(tmp_path):
    return tmp_path / "answers" / "out.jsonl"


@pytest.fixture
def job(tmp_path, out):
    """job(rows) writes the data and gives the arguments. A string stands for a request that has that text."""

    def arguments(rows, model="m"):
        data = write_jsonl(
            tmp_path / "in.jsonl", [line(row) if isinstance(row, str) else row for row in rows]
        )
        return ["generate", model, "--data", data, "--out", out]

    return arguments


@pytest.fixture
def remote(job, server):
    return lambda rows: [*job(rows), "--endpoint", server.url]


def test_answers_equal_those_of_run(shoal, tiny_model, job, out):
    prompts = [f"Question {'x' * n}" for n in range(7)]
    flags = ["--max-tokens", 6, "--precision", "f32", "--threads", 1]
    summary = shoal.json(*job(prompts, tiny_model()), *flags, "--max-batch", 2)
    records = read_jsonl(out)
    assert [record["custom_id"] for record in records] == prompts
    assert list(records[0]) == ["id", "custom_id", "response", "error", "prompt"]
    assert list(records[0]["response"]) == ["status_code", "request_id", "body"]
    assert replies(out) == [shoal.json("run", tiny_model(), prompt, *flags)["text"] for prompt in prompts]
    tokens = sum(record["response"]["body"]["usage"]["completion_tokens"] for record in records)
    assert (summary["answered"], summary["completion_tokens"], summary["finished"]) == (7, tokens, True)


def test_bad_lines_get_error_records(shoal, tiny_model, job, out):
    rows = [
        line("good", n=3),
        line("good"),
        {**line("get"), "method": "GET"},
        {**line("host"), "url": "@127.0.0.1/v1/chat/completions"},
        {**line("nameless"), "custom_id": None},
        {**line("list"), "body": []},
        line("stream", stream=True),
        line("hot", temperature=9),
        line("long", messages=[user("x" * 300)]),
        {**line("route"), "url": "/v1/embeddings"},
        {"custom_id": "plain", "url": "/v1/completions", "body": {"prompt": "a"}},
    ]
    arguments = [*job(rows, tiny_model()), "--max-tokens", 2, "--max-batch", 1, "--threads", 1]
    arguments[3].write_text('{"custom_id": "cut\n' + arguments[3].read_text())
    for resumed in (0, 2):
        summary = shoal.json(*arguments, status=1)
        assert [summary[key] for key in ("requests", "answered", "failed", "resumed")] == [12, 2, 10, resumed]
        records = read_jsonl(out)
        assert [(record["custom_id"], record["error"] and record["error"]["code"]) for record in records] == [
            (None, "invalid_line"),
            ("good", None),
            *[(name, "invalid_line") for name in (None, "get", "host", None, "list", "stream")],
            ("hot", "http_400"),
            ("long", "context_length_exceeded"),
            ("route", "unknown_url"),
            ("plain", None),
        ]
    assert records[2]["error"]["message"].endswith("in.jsonl:3: an earlier line has the custom_id 'good' too")
    assert len(records[1]["response"]["body"]["choices"]) == 3


def test_a_seed_repeats_a_job_but_not_an_answer(shoal, tiny_model, job, out):
    arguments = [*job([{"prompt": "Hi"}] * 4, tiny_model()), "--max-tokens", 8, "--temperature", 1]
    arguments += ["--seed", 1, "--precision", "f32", "--threads", 1]
    shoal(*arguments)
    whole = replies(out)
    out.unlink()
    shoal(*arguments, "--limit", 1)
    assert shoal.json(*arguments)["resumed"] == 1
    assert replies(out) == whole and len(set(whole)) == 4


def test_a_model_may_move_but_not_change(shoal, tiny_model, job, tmp_path):
    flags = ["--max-tokens", 1, "--threads", 1]
    shoal(*job("a", tiny_model()), *flags)
    assert shoal.json(*job("ab", shutil.copytree(tiny_model(), tmp_path / "moved")), *flags)["resumed"] == 1
    assert "MODEL: was" in shoal.refuses(*job("ab", tiny_model("qwen2")), *flags)
    for name, text in [
        ("chat_template.jinja", "{{ messages[0].content }}"),
        ("generation_config.json", "{}"),
    ]:
        edited = shutil.copytree(tiny_model(), tmp_path / name)
        (edited / name).write_text(text)
        assert "templates and generation config" in shoal.refuses(*job("abc", edited), *flags)


def test_answers_do_not_resume_under_another_config(shoal, tiny_model, job, tmp_path):
    shoal(*job("a", tiny_model()), "--max-tokens", 1)
    edited = shutil.copytree(tiny_model(), tmp_path / "edited")
    config = json.loads((edited / "config.json").read_text())
    (edited / "config.json").write_text(json.dumps({**config, "rms_norm_eps": 0.1}))
    assert "config or adapter" in shoal.refuses(*job("ab", edited), "--max-tokens", 1)


def test_pairs_without_a_template_are_continued(shoal, tiny_model, job, out, tmp_path):
    model = shutil.copytree(tiny_model(), tmp_path / "base")
    (model / "chat_template.jinja").unlink()
    flags = ["--max-tokens", 20, "--precision", "f32", "--threads", 1]
    text = shoal.json("run", model, "Once", "--raw", *flags)["text"]
    shoal(*job([{"prompt": "Once", "completion": end} for end in (text, "other")], model), *flags)
    assert [choice(record)["text"] for record in read_jsonl(out)] == [text, text]
    assert shoal.json("score", "exact-match", out)["accuracy"] == 0.5


def test_forced_calls_are_scored_alike_here_and_over_http(shoal, tiny_model, job, out):
    def row(wanted):
        schema = {"type": "object", "properties": {"x": {"enum": [1]}}, "required": ["x"]}
        call = {"type": "function", "function": {"name": "f", "arguments": json.dumps({"x": wanted})}}
        messages = [user("Go"), {"role": "assistant", "tool_calls": [call]}]
        tool = {"name": "f", "parameters": {**schema, "additionalProperties": False}}
        return {
            "messages": messages,
            "tools": [tool],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
        }

    arguments = job([row(1), row(2)], tiny_model())
    shoal(*arguments, "--threads", 1)
    scores = shoal.json("score", "tool-use", out)
    assert (scores["accuracy"], scores["func_name_accuracy"], scores["number_of_examples"]) == (0.5, 1, 2)

    out.unlink()
    serve = ["serve", tiny_model(), "--port", 0, "--api-key", KEY, "--threads", 1, "--json"]
    with shoal.start(*serve, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            shoal(*arguments, "--endpoint", url, "--api-key-env", "KEY", env={"KEY": KEY})
        finally:
            process.kill()
    assert shoal.json("score", "tool-use", out) == scores


TALK = [user("a"), assistant("b"), user("c"), assistant("d")]


@pytest.mark.parametrize(
    ("row", "flags", "expected"),
    [
        ({"messages": TALK}, [], [("row-1-turn-1", "a", "b"), ("row-1-turn-2", "abc", "d")]),
        ({"messages": TALK}, ["--turns", "last"], [("row-1-turn-2", "abc", "d")]),
        ({"messages": TALK[:3]}, [], [("row-1-turn-1", "a", "b"), ("row-1-turn-2", "abc", None)]),
        ({"messages": TALK[:3], "target_message": assistant("e")}, [], [("row-1", "abc", "e")]),
        ({"messages": [user("a"), assistant("b", weight=0), *TALK[2:]]}, [], [("row-1", "abc", "d")]),
        ({"messages": TALK[:2], "custom_id": "mine", "url": "x"}, ["--system", "s"], [("mine", "sa", "b")]),
        (
            {"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]},
            [],
            [("row-1", "a", "b")],
        ),
        ({"instruction": "a", "input": "b", "output": "c", "system": "s"}, [], [("row-1", "sa\n\nb", "c")]),
        ({"prompt": TALK[:3], "completion": TALK[3:]}, [], [("row-1", "abc", "d")]),
        ({"question": "a", "answer": 4, "text": "a 4"}, [], [("row-1", "a", "4")]),
        ({"text": "a"}, ["--columns", "prompt=text"], [("row-1", "a", None)]),
    ],
)
def test_kinds_of_conversation(shoal, remote, server, out, row, flags, expected):
    shoal(*remote([row]), *flags, "--concurrency", 1)
    sent = ["".join(message["content"] for message in seen.body["messages"]) for seen in server.seen]
    got = [
        (record["custom_id"], text, record["target_message"] and record["target_message"]["content"])
        for record, text in zip(read_jsonl(out), sent, strict=True)
    ]
    assert got == expected


def test_files_of_other_formats_and_a_pipe(shoal, server, out, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"Prompt;Completion\na;a\nb;x\n"))
    (tmp_path / "b.json").write_text(json.dumps([{"prompt": "c", "completion": "c"}], indent=2))
    data = ["--data", tmp_path / "a.csv.gz", "--data", tmp_path / "b.json", "--data", "-"]
    piped = '{"prompt": "d", "completion": "d"}\n{"prompt": "e"}\n'
    shoal("generate", "m", *data, "--out", out, "--endpoint", server.url, "--limit", 4, input=piped)
    assert replies(out) == list("abcd")
    assert shoal.json("score", "exact-match", out)["accuracy"] == 0.75


def test_loose_tools_and_calls_are_sent_in_the_exact_form(shoal, remote, server):
    messages = [
        user("a"),
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"name": "f", "arguments": {"x": 1}}],
            "weight": 0,
        },
        {"role": "tool", "content": {"ok": True}},
        assistant("done"),
    ]
    shoal(*remote([{"messages": messages, "functions": '[{"name": "f"}]', "parallel_tool_calls": False}]))
    call = {"type": "function", "function": {"name": "f", "arguments": '{"x":1}'}, "id": "made00001"}
    assert server.seen[0].body == {
        "model": "m",
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "parallel_tool_calls": False,
        "messages": [
            user("a"),
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "content": '{"ok":true}', "tool_call_id": "made00001"},
        ],
    }


def test_public_tool_data_answered_from_its_own_targets(shoal, shared_data, server, out):
    data = shared_data / "chat" / "drone_training.jsonl"
    rows = {row["messages"][-2]["content"]: row for row in read_jsonl(data)}
    server.answer = lambda seen: (200, {}, {"choices": [{"message": rows[seen.prompt]["messages"][-1]}]})
    shoal("generate", "m", "--data", data, "--out", out, "--endpoint", server.url)
    assert all(seen.body["tools"] == rows[seen.prompt]["tools"] for seen in server.seen)
    scores = shoal.json("score", "tool-use", out)
    assert (scores["accuracy"], scores["strict_accuracy"], scores["number_of_examples"]) == (1, 1, 103)


@pytest.mark.parametrize(
    ("given", "path"),
    [("/", CHAT), ("/v1/", CHAT), (CHAT, CHAT), ("/ai/v2?version=1", "/ai/v2/chat/completions?version=1")],
)
def test_what_an_endpoint_is_sent(shoal, job, server, given, path):
    flags = ["--temperature", 0.5, "--max-tokens", 9, "--top-p", 0.9, "--template-arg", "think=false"]
    row = line("a", model="other", temperature=0, max_completion_tokens=3)
    shoal(*job([row]), "--endpoint", server.url + given, *flags, env={"OPENAI_API_KEY": KEY, "HF_TOKEN": KEY})
    [seen] = server.seen
    assert (seen.path, seen.key) == (path, None)
    assert seen.body == {**row["body"], "model": "m", "top_p": 0.9, "chat_template_kwargs": {"think": False}}


def test_concurrency_is_reached_and_bounded(shoal, remote, server, out):
    together = threading.Barrier(3, timeout=60)
    server.answer = lambda seen: (together.wait(), echo(seen))[1]
    shoal(*remote("abcdefghijkl"), "--concurrency", 3)
    assert server.most_under_way == 3 and replies(out) == server.prompts() == list("abcdefghijkl")


@pytest.mark.parametrize(("form", "retries", "sent"), [("seconds", 1, "aab"), ("date", 0, "ab")])
def test_retry_after_holds_back_every_request(shoal, remote, server, form, retries, sent):
    until = []

    def answer(seen):
        if until:
            return echo(seen)
        until.append(time.time() + 1 if form == "seconds" else int(time.time()) + 2)
        return 429, {"Retry-After": 1 if form == "seconds" else formatdate(until[0], usegmt=True)}, {}

    server.answer = answer
    done = shoal(*remote("ab"), "--concurrency", 1, "--retries", retries, "--json", status=1 - retries)
    assert json.loads(done.stdout)["answered"] == 1 + retries and "HTTP 429" in done.stderr
    assert server.prompts() == list(sent) and server.seen[1].time >= until[0]


def test_failures_are_retried_recorded_and_tried_again_later(shoal, remote, server, out):
    def answer(seen):
        return {
            "flaky": (503, {}, "<html>busy") if seen.attempt == 0 else echo(seen),
            "dropped": None if seen.attempt == 0 else echo(seen),
            "broken": (500, {"X-Request-Id": "r1"}, {"error": {"message": "oops", "code": "bug"}}),
            "refused": (400, {}, {"error": {"message": "no"}}),
            "garbled": (200, {}, "<html>"),
        }[seen.prompt]

    server.answer = answer
    names = ["flaky", "dropped", "broken", "refused", "garbled"]
    assert shoal.json(*remote(names), "--retries", 2, status=1)["failed"] == 3
    assert [server.prompts().count(name) for name in names] == [2, 2, 3, 1, 1]
    first, second, third = (seen.time for seen in server.seen if seen.prompt == "broken")
    assert second - first >= 0.375 and third - second >= 0.75
    records = read_jsonl(out)
    assert [record["error"]["code"] for record in records[2:]] == ["bug", "http_400", "invalid_response"]
    assert records[2]["response"]["request_id"] == "r1"

    server.answer, server.seen = echo, []
    shoal(*remote(names))
    assert server.prompts() == sorted(names[2:]) and replies(out) == names


def test_a_job_that_cannot_succeed_says_so(shoal, job, remote, server, out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "check --endpoint" in shoal(*job("a"), "--endpoint", url, "--retries", 0, status=1).stderr
    server.answer = lambda seen: (503, {}, {})
    assert "in a row" in shoal(*remote(map(str, range(200))), "--retries", 0, status=1).stderr
    assert len(server.seen) < 50
    server.answer = lambda seen: (404, {}, {"error": {"message": "no such model"}})
    assert "no such model" in shoal.refuses(*remote("a"))
    release = threading.Event()
    server.answer = lambda seen: release.wait(60) and None
    shoal(*remote("a"), "--timeout", 0.1, "--retries", 0, status=1)
    release.set()
    assert read_jsonl(out)[0]["error"]["code"] == "connection_error"


@pytest.mark.parametrize("body", [{}, {"choices": []}, {"choices": [{"finish_reason": "error"}]}])
def test_a_response_without_choices_fails_and_scores_as_wrong(shoal, remote, server, out, body):
    server.answer = lambda seen: (200, {}, body) if seen.prompt == "b" else echo(seen)
    shoal(*remote([{"messages": [user(text), assistant(text)]} for text in "abcd"]), status=1)
    assert read_jsonl(out)[1]["error"]["code"] == "invalid_response"
    assert shoal.json("score", "exact-match", out)["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("http", "error", "status"),
    [
        (429, {"code": "insufficient_quota", "type": "insufficient_quota"}, 1),
        (400, {"code": "billing_hard_limit_reached"}, 1),
        (402, {}, 1),
        (404, {"code": "model_not_found"}, 2),
        (403, {"code": "model_not_found"}, 2),
        (404, {"message": "their words: model 'm' not found"}, 2),
    ],
)
def test_an_error_that_every_request_would_get_stops_the_job(shoal, remote, server, out, http, error, status):
    refusal = http, {}, {"error": {"message": "their words", **error}}
    server.answer = lambda seen: echo(seen) if seen.prompt == "a" else refusal
    arguments = [*remote("abcdef"), "--concurrency", 1]
    assert "their words" in shoal(*arguments, status=status).stderr
    assert server.prompts() == ["a", "b"]
    server.answer = echo
    assert shoal.json(*arguments)["resumed"] == 1 and replies(out) == list("abcdef")


def test_pythons_false_reaches_an_endpoint_as_false(shoal, remote, server):
    shoal(*remote("a"), "--template-arg", "enable_thinking=False")
    assert server.seen[0].body["chat_template_kwargs"] == {"enable_thinking": False}


def test_a_model_may_take_only_max_completion_tokens(shoal, remote, server, out):
    error = {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."}
    server.answer = lambda seen: (400, {}, {"error": error}) if "max_tokens" in seen.body else echo(seen)
    shoal(*remote("abc"), "--max-tokens", 5, "--concurrency", 1, "--retries", 0)
    assert replies(out) == list("abc")
    assert [seen.body.get("max_completion_tokens") for seen in server.seen] == [None, 5, 5, 5]


def test_the_key_goes_nowhere_else(shoal, remote, server, out):
    with MockEndpoint() as other:
        arguments = [*remote("a"), "--api-key-env", "KEY"]
        env = {"KEY": KEY + "\n", "http_proxy": other.url, "no_proxy": None, "NO_PROXY": None}
        for answer, complaint in [
            ((307, {"Location": other.url + CHAT}, ""), "redirects to"),
            ((401, {}, {"error": {"message": f"{KEY} is wrong"}}), "Check the key in KEY"),
            ((400, {}, {"error": {"message": f"{KEY} is odd"}}), "*** is odd"),
        ]:
            server.answer = lambda seen, answer=answer: answer
            errors = shoal(*arguments, env=env, status=1 if answer[0] == 400 else 2).stderr
            assert complaint in errors and KEY not in errors + out.read_text()
        assert [seen.key for seen in server.seen] == [f"Bearer {KEY}"] * 3 and not other.seen
    assert KEY not in shoal.refuses(*remote("a"), "--api-key-env", KEY)


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_job_resumes(shoal, remote, server, out, sent, status):
    release = threading.Event()
    server.answer = lambda seen: (seen.prompt in "be" and release.wait(60), echo(seen))[1]
    arguments = [*remote("abcdefg"), "--concurrency", 2]
    with shoal.start(*arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server.wait_for(5)
            assert f"process {process.pid}" in shoal.refuses(*arguments)
        finally:
            process.send_signal(sent)
    assert process.returncode == status and replies(out) == list("acd")

    release.set()
    server.seen = []
    out.write_bytes(out.read_bytes()[:-9])
    assert "out.jsonl:3 was cut short" in shoal(*arguments).stderr
    assert server.prompts() == list("bdefg") and replies(out) == list("abcdefg")
    assert "all from before" in shoal(*arguments).stdout and len(server.seen) == 5


def test_changes_that_a_resume_takes_and_refuses(shoal, remote, server, out):
    shoal(*remote(["a", {**line("b"), "method": "GET"}]), status=1)
    shoal(*remote("cab"))
    assert server.prompts() == list("abc") and replies(out) == list("cab")
    before = out.read_bytes()
    assert 'an answer to "a"' in shoal.refuses(*remote(["c", line("a", n=2), "b"]))
    assert 'an answer to "b"' in shoal.refuses(*remote("cab"), "--limit", 2)
    assert "--top-p: was not given, now 0.5" in shoal.refuses(*remote("cab"), "--top-p", 0.5)
    assert out.read_bytes() == before


def test_other_files_are_never_overwritten(shoal, remote, out):
    arguments = remote("a")
    out.parent.mkdir()
    for content in (arguments[3].read_text(), "notes", "\0\1binary"):
        out.write_text(content)
        assert "was not written by" in shoal.refuses(*arguments)
        assert out.read_text() == content


@pytest.mark.parametrize(
    ("rows", "flags", "complaint"),
    [
        ([], [], "there are no rows"),
        ([{"q": "a"}], [], "in.jsonl:1: found the columns q"),
        ([{"text": "a"}], [], "--columns prompt=text"),
        ("a", ["--out", "."], "must be a regular file"),
        ("a", ["--quantize", "int8"], "(--quantize) has no effect with --endpoint"),
        ("a", ["--endpoint", "http://me:key@far.invalid"], "--allow-unencrypted-key"),
        ("a", ["--api-key-env", "NOT_THERE"], "NOT_THERE is not set"),
        ("a", ["--endpoint", "127.0.0.1"], "not an http or https address; check --endpoint"),
        ("a", ["--turns", "first"], "--turns"),
    ],
)
def test_refusals(shoal, remote, server, out, rows, flags, complaint):
    assert complaint in shoal.refuses(*remote(rows), *flags)
    assert not server.seen and not out.exists()
