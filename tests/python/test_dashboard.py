"""`shoal dashboard`, in Chromium. Nothing is broadcast but inside network namespaces."""

import contextlib
import http.client
import json
import re
import secrets

import pytest
from command import environment, step_metrics
from playwright.sync_api import expect
from runs import write_sums

from bench.hosts import PATIENCE, Process

expect.set_options(timeout=PATIENCE * 1000)
MARKUP = "<img src=x onerror=\"document.title='run'\"><i>"


class Machines:
    """Commands on this machine that share a stored key and a file of peers."""

    def __init__(self, shoal, folder):
        self.shoal, self.folder, self.processes = shoal, folder, []
        self.peers = folder / "peers"
        self.peers.write_text("")
        self.env = {"SHOAL_CLUSTER_KEY": None, "XDG_CONFIG_HOME": folder, "XDG_CACHE_HOME": folder}

    def start(self, *words, env=None):
        argv = self.shoal.argv([*words, "--peers-file", self.peers, "--json"])
        stem = self.folder / str(len(self.processes))
        self.processes.append(Process(argv, environment(self.env | (env or {})), stem))
        return self.processes[-1]

    def lend(self, name, *flags, env=None):
        node = self.start(
            "node", "--node-id", name, "--threads", 1, "--listen", "127.0.0.1:0", *flags, env=env
        )
        address = node.ready()["address"]
        with self.peers.open("a") as peers:
            peers.write(address + "\n")
        return node

    def dashboard(self):
        return self.start("dashboard", "--port", 0).ready()["url"]


@pytest.fixture
def machines(shoal, tmp_path):
    if not shoal.path.with_name("libshoal_grpc.so").exists():
        pytest.skip("this build lacks gRPC")
    made = Machines(shoal, tmp_path)
    yield made
    for process in made.processes:
        process.kill()


def ask(url, path="/cluster", method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def test_only_this_machines_own_pages_may_read_it(machines):
    dashboard = machines.start("dashboard", "--port", 0)
    url = dashboard.ready()["url"]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
    policy = ask(url, "/")[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "require-trusted-types-for 'script'" in policy
    assert ask(url, Origin=url)[0] == ask(url, Host="localhost")[0] == 200
    for foreign in ({"Host": "rebound.test"}, {"Origin": "http://other.test"}):
        status, _, body = ask(url, **foreign)
        assert status == 403 and "--allow" not in body
    assert (ask(url, "/v1/models")[0], ask(url, method="POST")[0]) == (404, 405)

    for flags, complaint in (
        (["--host", "0.0.0.0"], "no flag --host"),
        (["--set", "host=0.0.0.0"], "no effect"),
        (["--port", url.rpartition(":")[2]], "choose another --port\n"),
    ):
        other = machines.start("dashboard", *flags)
        other.finish(status=2)
        assert complaint in other.log()
    dashboard.child.terminate()
    dashboard.finish(status=143)


def test_nodes_come_and_go_and_the_key_changes(machines, page):
    dashboard = machines.start("dashboard", "--port", 0)
    page.goto(dashboard.ready()["url"])
    expect(page.locator("#machines")).to_contain_text("No nodes were found")
    desk = machines.lend("desk", "--memory", "200MB")
    old = machines.lend("old")
    expect(page.locator("#summary")).to_have_text("2 machines · no job")
    expect(page.locator(".node").first).to_contain_text("1 core · 0.20 GB")

    old.kill()
    machines.lend("stranger", env={"SHOAL_CLUSTER_KEY": f"shoal-{secrets.token_hex(24)}"})
    expect(page.locator(".absent")).to_have_text(
        [re.compile("old.*nothing listens"), re.compile("another cluster key")]
    )

    machines.lend("new", "--join", f"shoal-{secrets.token_hex(24)}")
    desk.says("now has the new one")
    expect(page.locator(".node:not(.absent) b")).to_have_text(["desk", "new"])

    peers = machines.peers.read_text()
    machines.peers.write_text("a:b\n")
    expect(page.get_by_role("alert")).to_contain_text("peers, line 1")
    machines.peers.write_text(peers)
    expect(page.get_by_role("alert")).to_be_hidden()
    dashboard.kill()
    expect(page.get_by_role("alert")).to_have_text("The dashboard does not answer.")


def test_nodes_are_found_by_broadcast_and_missed_when_they_go(lan):
    here, there = lan.add("here", "there")
    node = there.lend()
    dashboard = here.start("dashboard", "--peer-wait", 120)
    assert dashboard.ready()["url"] == "http://127.0.0.1:7448"

    def ids(key):
        with here.request("http://127.0.0.1:7448/cluster") as response:
            return [entry["id"] for entry in json.load(response)[key]]

    assert ids("nodes") == ["there"]
    node.kill()
    dashboard.wait_for(lambda: ids("absent") == ["there"], pause=0.2)
    there.lend()
    dashboard.wait_for(lambda: (ids("nodes"), ids("absent")) == (["there"], []), pause=0.2)


def test_a_training_job_is_followed_from_start_to_end(machines, page, tiny_model, tmp_path):
    model = tmp_path / "<i>model\n\x1b[2J"
    model.symlink_to(tiny_model(num_hidden_layers=4))
    for name in ("a", "b"):
        machines.lend(name, "--memory", "300MB")
    url = machines.dashboard()
    page.goto(url)
    job = ["--data", write_sums(tmp_path / "rows.jsonl"), "--steps", 10**6, "--out", tmp_path / "run"]
    flags = ["--cluster", "--node-id", "desk", "--threads", 1, "--layer-split", "desk=1,a=2,b=1"]
    leader = machines.start("train", model, *job, *flags)

    expect(page.locator(".curve polyline")).to_have_attribute("points", re.compile(".* .* .*"))
    expect(page.locator("#summary")).to_have_text("3 machines · 1 job")
    expect(page.locator(".stages")).to_have_text("desklayer 0alayers 1–2blayer 3")
    expect(page.locator(".figures")).to_have_text(re.compile(r"Step[\d,]+ of 1,000,000Loss\d.*Time left\d"))
    expect(page.locator("#links")).to_contain_text("a ↔ b")
    assert page.locator("i").count() == 0
    view = json.loads(ask(url)[2])
    assert all(node["used_bytes"] > 0 and 0 <= node["load"] <= 1 for node in view["nodes"])
    table = machines.shoal("nodes", "--peers-file", machines.peers, env=machines.env).stdout
    assert len(table.splitlines()) == 3 and "\x1b" not in table and "<i>model" in table

    leader.child.terminate()
    leader.finish(status=143)
    losses = step_metrics(tmp_path / "run")
    curve = view["jobs"][0]["curve"]
    assert [loss for _, loss in curve] == pytest.approx([losses[step - 1] for step, _ in curve], abs=1e-3)
    expect(page.locator(".job.ended .curve")).to_be_visible()
    expect(page.locator("#summary")).to_have_text("2 machines · no job")


def test_names_stay_text_and_unknown_figures_break_nothing(machines, page):
    figures = "cores free_bytes used_bytes load gflops memory_bytes_per_second link_bytes_per_second"
    unknown = dict.fromkeys([*figures.split(), "latency_seconds", "layers"])
    name = MARKUP + "w" * 200
    links = [{"to": MARKUP, "bytes_per_second": None, "latency_seconds": None}]
    leader = unknown | dict.fromkeys(["address", "device", "task", "leader"]) | {"id": name, "links": links}
    node = leader | {
        "id": MARKUP,
        "address": name,
        "device": name,
        "task": name,
        "leader": name,
        "layers": [0, 0],
    }
    job = {"machine": leader, "task": name, "state": name, "running": True, "curve": [[1, 2], [2, 2]]}
    job |= {"step": 2, "steps": None, "loss": None, "seconds_left": None}
    absent = [{"id": name, "address": name, "why": name}]
    view = {"nodes": [node], "absent": absent, "jobs": [job], "has_looked": True, "problem": name}
    page.route("**/cluster", lambda route: route.fulfill(json=view))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(machines.dashboard())
    expect(page.locator(".node b")).to_have_text([name, MARKUP, name])
    expect(page.locator("h3")).to_have_text(name)
    assert (page.locator("img, i").count(), page.title()) == (0, "shoal cluster")
    assert not re.search("NaN|null|undefined", page.locator("main").inner_html())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
