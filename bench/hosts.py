"""Hosts on one machine, each in its own network namespace, joined by switches. The tests use them too.

The namespaces have no names and no way out. They belong to processes that end when this one does, so nothing
is left behind, and they need no privileges where user namespaces are allowed.
"""

import contextlib
import http.client
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

PATIENCE = 180
PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
HF_HOME = os.environ.get("HF_HOME") or str(
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface")
)
NEW_USER = ["unshare", "--user", "--map-root-user", "--net"]
PASS_SOCKET = "import socket as s; made = s.socket(); s.send_fds(s.socket(fileno=0), [b'.'], [made.fileno()])"

Variables = Mapping[str, str | None]


def are_possible() -> bool:
    if not all(shutil.which(tool, path=PATH) for tool in ("unshare", "nsenter", "ip", "tc")):
        return False
    trial = [*NEW_USER, "ip", "link", "add", "name", "one", "type", "veth", "peer", "name", "other"]
    return subprocess.run(trial, env={"PATH": PATH}, capture_output=True, check=False).returncode == 0


def wait_until(
    condition: Callable[[], object], explain: Callable[[], object] = str, pause: float = 0.01
) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(explain())
        time.sleep(pause)


class Namespace:
    def __init__(self, maker: Sequence[str]) -> None:
        self.holder = subprocess.Popen(
            [*maker, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        if not self.holder.stdout or not self.holder.stdout.readline():
            raise OSError("no network namespace could be made")
        self.enter = ["nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials"]

    def configure(self, script: str) -> None:
        subprocess.run([*self.enter, "sh", "-ec", script], env={"PATH": PATH}, check=True)


class Process:
    """A `shoal` command in the background, whose output goes to files."""

    def __init__(self, words: Sequence[str], env: Mapping[str, str], stem: Path) -> None:
        self.files = stem.with_suffix(".out"), stem.with_suffix(".log")
        with self.files[0].open("w") as output, self.files[1].open("w") as log:
            self.child = subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=log)

    def log(self) -> str:
        return self.files[1].read_text()

    def is_running(self) -> bool:
        return self.child.poll() is None

    def wait_for(self, condition: Callable[[], object], pause: float = 0.01) -> None:
        wait_until(lambda: condition() or not self.is_running(), self.log, pause)
        if not condition():
            raise ChildProcessError(self.log())

    def says(self, text: str, times: int = 1) -> None:
        self.wait_for(lambda: self.log().count(text) >= times)

    def ready(self) -> Any:  # noqa: ANN401
        """The JSON that a node or a server writes once it listens."""
        self.wait_for(lambda: self.files[0].read_text().endswith("\n"))
        return json.loads(self.files[0].read_text())

    def finish(self, status: int = 0) -> Any:  # noqa: ANN401
        wait_until(lambda: not self.is_running(), self.log)
        if self.child.returncode != status:
            raise ChildProcessError(f"exit status {self.child.returncode}:\n{self.log()}")
        return json.loads(self.files[0].read_text() or "null")

    def memory(self, figure: str = "VmHWM") -> int:
        """Bytes; by default the peak RSS."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split(f"{figure}:")[1].split()[0]) * 1024

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.child.pid << 3 | 2)  # as clock_getcpuclockid makes it

    def peak_until_end(self) -> int:
        peak = 0
        with contextlib.suppress(IndexError):  # it has ended, and is not yet waited for
            while True:
                peak = self.memory()
                time.sleep(0.01)
        return peak

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()

    def freeze(self) -> None:
        self.child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.child.send_signal(signal.SIGCONT)


class Host(Namespace):
    """Has a home folder of its own, and the address 10.SWITCH.0.NUMBER on each switch: 0, and 1 if asked."""

    def __init__(self, lan: "Lan", name: str) -> None:
        super().__init__([*lan.closet.enter, "unshare", "--net"])
        self.lan, self.name, self.number = lan, name, len(lan.hosts) + 1
        self.home = lan.folder / name
        self.home.mkdir()
        self.processes: list[Process] = []
        self.configure("ip link set lo up")
        self.connect(0)

    def connect(self, switch: int) -> None:
        self.lan.closet.configure(
            f"ip link add name {self.port(switch)} type veth peer name eth{switch} netns {self.holder.pid};"
            f"ip link set {self.port(switch)} master switch{switch} up"
        )
        self.configure(f"ip addr add {self.address(switch)}/24 dev eth{switch}; ip link set eth{switch} up")

    def address(self, switch: int = 0) -> str:
        return f"10.{switch}.0.{self.number}"

    def port(self, switch: int = 0) -> str:
        return f"port{switch}-{self.number}"

    def start(self, *arguments: object, cores: str = "", env: Variables | None = None) -> Process:
        """Runs `shoal ARGUMENTS --json`. None removes a variable."""
        own = {
            "HF_HOME": HF_HOME,
            "SHOAL_CLUSTER_KEY": self.lan.key,
            "XDG_CACHE_HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home),
        }
        merged = {**os.environ, **own, **(env or {})}
        pinned = ["taskset", "--cpu-list", cores] if cores else []
        words = [*self.enter, *pinned, str(self.lan.shoal), *map(str, arguments), "--json"]
        variables = {name: value for name, value in merged.items() if value is not None}
        self.processes.append(Process(words, variables, self.home / str(len(self.processes))))
        return self.processes[-1]

    def lend(self, *flags: object, cores: str = "", env: Variables | None = None) -> Process:
        node = self.start("node", "--node-id", self.name, "--threads", 1, *flags, cores=cores, env=env)
        node.ready()
        return node

    def lead(self, *arguments: object, cores: str = "", env: Variables | None = None) -> Process:
        flags = ["--cluster", "--node-id", self.name, "--threads", 1]
        return self.start(*arguments, *flags, cores=cores, env=env)

    def unplug(self, switch: int = 0) -> None:
        """Its packets vanish without a word, while its interface stays up."""
        self.lan.closet.configure(f"ip link set {self.port(switch)} nomaster")

    def plug(self, switch: int = 0) -> None:
        self.lan.closet.configure(f"ip link set {self.port(switch)} master switch{switch}")

    def isolate(self) -> None:
        """Isolated hosts reach all but each other."""
        self.lan.closet.configure(f"ip link set {self.port()} type bridge_slave isolated on")

    def slow_down(self, rate: str, switch: int = 0) -> None:
        shaper = f"root tbf rate {rate} burst 16k latency 200ms"
        self.configure(f"tc qdisc replace dev eth{switch} {shaper}")
        self.lan.closet.configure(f"tc qdisc replace dev {self.port(switch)} {shaper}")

    def move_away(self, seconds: float) -> None:
        """Its packets take that much longer, each way."""
        near, far = f"near{self.number}", f"far{self.number}"
        self.lan.closet.configure(
            f"ip link set {self.port()} nomaster; ip link add name {near} type veth peer name {far};"
            f"ip link set {near} master switch0 up; ip link set {far} up"
        )
        line = [
            sys.executable,
            "-S",
            str(Path(__file__).with_name("delay_line.py")),
            self.port(),
            far,
            str(seconds),
        ]
        self.processes.append(Process([*self.lan.closet.enter, *line], {"PATH": PATH}, self.home / "delay"))
        self.processes[-1].wait_for(self.processes[-1].files[0].read_text)

    def traffic(self) -> int:
        """Bytes in and out of eth0, as the kernel counts them."""
        counters = Path(f"/proc/{self.holder.pid}/net/dev").read_text().split("eth0:")[1].split()
        return int(counters[0]) + int(counters[8])

    def callers(self) -> set[str]:
        """The addresses of the other hosts that it has a TCP connection with."""
        words = [*self.enter, "ss", "--tcp", "--numeric", "--no-header", "state", "established"]
        listing = subprocess.run(words, env={"PATH": PATH}, capture_output=True, text=True, check=True).stdout
        return set(re.findall(r"10\.\d+\.0\.\d+", listing)) - {self.address()}

    def new_socket(self) -> socket.socket:
        """Made inside this host, where it stays wherever it is used."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run(
                [*self.enter, sys.executable, "-S", "-c", PASS_SOCKET], stdin=theirs.fileno(), check=True
            )
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    @contextlib.contextmanager
    def request(self, url: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        """To a server on this host's loopback."""
        inside = self.new_socket()
        port, path = url.removeprefix("http://127.0.0.1:").split("/", 1)
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.sock = inside
            inside.settimeout(PATIENCE)
            inside.connect(("127.0.0.1", int(port)))
            connection.request(
                "GET" if body is None else "POST", f"/{path}", body=None if body is None else json.dumps(body)
            )
            yield connection.getresponse()


class Lan:
    """A context manager, which ends every process that was started on its hosts."""

    def __init__(self, shoal: Path, folder: Path) -> None:
        self.shoal, self.folder = shoal, folder
        self.key = f"shoal-{secrets.token_hex(24)}"
        self.hosts: list[Host] = []
        self.closet = Namespace(NEW_USER)
        self.closet.configure("for n in 0 1; do ip link add name switch$n up type bridge; done")

    def add(self, *names: str) -> list[Host]:
        for name in names:
            self.hosts.append(Host(self, name))
        return self.hosts[-len(names) :]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for host in self.hosts:
            for process in host.processes:
                process.kill()
        for namespace in (*self.hosts, self.closet):
            namespace.holder.communicate()
