"""`shoal run` at a terminal, through a pseudo-terminal that is its controlling one."""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import signal
import stat
import subprocess
import termios

import pytest

PATIENCE = 120
UP, DOWN, LEFT, HOME, END, DELETE = "\x1b[A", "\x1b[B", "\x1b[D", "\x1b[H", "\x1b[F", "\x1b[3~"
BACKSPACE, ALT_ENTER, CTRL_C, CTRL_D, CTRL_R, CTRL_W = "\x7f", "\x1b\r", "\x03", "\x04", "\x12", "\x17"
MARK_PASTES, UNMARK_PASTES = "\x1b[?2004h", "\x1b[?2004l"
PROMPT = r"\n\r*> "
# The way to see what the model was asked: this template refuses a question, quoting the conversation.
TELLER = "{{ raise_exception('asked ' ~ (messages | tojson)) if messages[-1].content.endswith('?') }}"
TELLER += "{% for message in messages %}{{ message.content }};{% endfor %}"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Chat:
    """The command on a terminal of its own. `shown` is all that has been written there."""

    def __init__(self, shoal, words, env, **streams):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (24, 80))
        self.mode_before = termios.tcgetattr(self.theirs)
        self.process = shoal.start(
            *words,
            env=env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **{"stdin": self.theirs, "stdout": self.theirs, "stderr": self.theirs, **streams},
        )
        self.shown, self.seen = b"", 0

    def close(self):
        self.process.kill()
        self.process.communicate()
        os.close(self.ours)
        os.close(self.theirs)

    def type(self, keys):
        os.write(self.ours, keys.encode(errors="surrogateescape"))

    def until(self, pattern):
        """What is shown next, up to the end of the pattern."""
        while not (found := re.compile(pattern.encode()).search(self.shown, self.seen)):
            assert select.select([self.ours], [], [], PATIENCE)[0], f"no {pattern} in {self.shown[-2000:]}"
            self.shown += os.read(self.ours, 1 << 16)
        start, self.seen = self.seen, found.end()
        return self.shown[start : self.seen].decode(errors="replace")

    def say(self, keys, reply=r"\[\d+ token"):
        self.type(keys + "\r")
        return self.until(reply) + self.until(PROMPT)

    def asked(self, keys):
        """The conversation that these keys send. They must leave a prompt that ends in a question mark."""
        return json.loads(re.search(r"asked (\[.*\])", self.say(keys, r"asked \["))[1])

    def prompt_of(self, keys):
        return self.asked(keys)[-1]["content"]

    def check_ends(self, status):
        self.until(re.escape(UNMARK_PASTES))
        assert self.process.wait(PATIENCE) == status
        assert termios.tcgetattr(self.theirs) == self.mode_before


@pytest.fixture
def start(shoal, tiny_model, tmp_path):
    """start(*flags) is a Chat at its first prompt, in a locale without UTF-8."""
    (tmp_path / "teller.jinja").write_text(TELLER)
    model = tiny_model(max_position_embeddings=1 << 18)
    with contextlib.ExitStack() as chats:

        def started(*flags, tokens=3, env=None, **streams):
            words = ["run", model, "--threads", 1, "--max-tokens", tokens, *flags]
            words += [] if "--raw" in flags else ["--chat-template", tmp_path / "teller.jinja"]
            usual = {"TERM": "xterm", "NO_COLOR": 1, "LC_ALL": "C", "SHOAL_NO_HISTORY": None}
            chat = Chat(shoal, words, {**usual, "XDG_STATE_HOME": tmp_path, **(env or {})}, **streams)
            chats.callback(chat.close)
            chat.until(PROMPT)
            return chat

        yield started


def test_keys_edit_whole_characters(start):
    chat = start()
    assert chat.prompt_of(f"né日本😀{BACKSPACE}{LEFT}{LEFT}ü{HOME}{DELETE}N{END}?") == "Néü日本?"
    assert chat.prompt_of(f"one two{CTRL_W}\udcff\udcc3three?") == "one three?"
    assert chat.prompt_of(f"{UP}{UP}{UP}{DOWN}{UP}?") == "Néü日本??"
    assert chat.prompt_of(f"{CTRL_R}thr\x05?") == "one three??"
    chat.type("never sent")
    chat.until("sent")
    chat.type(CTRL_C)
    chat.until(PROMPT)
    assert chat.asked("kept?") == [{"role": "user", "content": "kept?"}]
    chat.type(CTRL_D)
    chat.check_ends(0)


def test_a_prompt_of_several_lines_is_one_turn(start):
    chat = start()
    assert MARK_PASTES.encode() in chat.shown
    assert (
        chat.prompt_of("a " + pasted("def f():\r\tx\r\n\r\n/bye\né") + "?") == "a def f():\n\tx\n\n/bye\né?"
    )
    assert chat.prompt_of(f"one\\\rtwo{ALT_ENTER}six?{UP}!{DOWN}") == "one\ntwo!\nsix?"
    long = "".join(f"line {number}\n" for number in range(300))
    chat.say(pasted(long))
    assert chat.asked("?")[0]["content"] == long


def test_commands(start):
    chat = start("--json", "--temperature", 1, "--seed", 1, stdout=subprocess.PIPE)
    assert "/system TEXT" in chat.say("/help", "Ctrl-R")
    chat.say("/retry", "nothing to answer again")
    chat.say("/hlep", "no command")
    chat.say("/system Be brief.", "is set")
    chat.say("first")
    chat.say("/retry")
    system, first, answer, path = (message["content"] for message in chat.asked("/usr/bin?"))
    assert (system, first, path) == ("Be brief.", "first", "/usr/bin?")
    chat.say("/clear", "forgotten")
    chat.say("/system", "default")
    assert chat.asked(" /bye?") == [{"role": "user", "content": " /bye?"}]
    chat.type("/bye\r")
    chat.check_ends(0)
    tried, retried = json.load(chat.process.stdout)["turns"]
    assert answer == retried["text"] and tried["token_ids"] != retried["token_ids"]


def test_ctrl_c_stops_only_the_answer(start):
    chat = start("--temperature", 0, tokens=1 << 17)
    chat.type("go\r")
    chat.until(r"go\r*\n[^\n]{20}")
    chat.type(CTRL_C)
    chat.until(r"tok/s; stopped\]")
    chat.until(PROMPT)

    chat.type(pasted("x" * 200_000) + "y\r")
    chat.until(r"y[^y]*\n")
    chat.type(CTRL_C)
    chat.until(r"\[0 tokens; stopped\]")
    chat.until(PROMPT)
    go, begun, _ = (message["content"] for message in chat.asked("?"))
    assert go == "go" and begun


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGTERM, 143), (signal.SIGHUP, -signal.SIGHUP), (signal.SIGUSR1, -signal.SIGUSR1)],
)
def test_the_terminal_is_handed_back_after_a_signal(start, sent, status):
    chat = start()
    chat.type("half")
    chat.until("half")
    assert termios.tcgetattr(chat.theirs) != chat.mode_before
    chat.process.send_signal(sent)
    chat.check_ends(status)


def test_the_history_is_private_and_optional(start, tmp_path):
    file = tmp_path / "shoal" / "history"
    start(env={"SHOAL_NO_HISTORY": 1}).say("secret")
    assert not file.exists()
    start().asked(pasted("日本\n\t\\ é?"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert start().prompt_of(UP) == "日本\n\t\\ é?"
    assert start(env={"XDG_STATE_HOME": file}).prompt_of("no folder?") == "no folder?"


def test_redirected_streams_get_nothing_of_the_editor(shoal, tiny_model, start):
    chat = start("--raw", "--temperature", 0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    chat.say(f"ac{LEFT}b")
    chat.type(CTRL_D)
    chat.check_ends(0)
    written, errors = chat.process.communicate()
    model = tiny_model(max_position_embeddings=1 << 18)
    assert (
        written.decode() == shoal("run", model, "abc", "--raw", "--temperature", 0, "--max-tokens", 3).stdout
    )
    assert b">" not in errors and b"\x1b" not in errors


def test_a_dumb_terminal_gets_plain_lines(start):
    chat = start(env={"TERM": "dumb"})
    assert chat.prompt_of("plain?") == "plain?"
    chat.type("/exit\r")
    assert chat.process.wait(PATIENCE) == 0
    assert b"\x1b" not in chat.shown
