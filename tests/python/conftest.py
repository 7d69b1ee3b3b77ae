"""Fixtures for the tests that drive the built command. torch is imported only by tests that need it."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import downloads
import pytest
from command import Command

ROOT = Path(__file__).resolve().parents[2]
# Tiny models gain nothing from torch's threads, which spin for minutes when the cores are shared.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Under a shell's `&`, SIGINT is ignored, and a test that waits for its own Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)
BUILD = Path(os.environ.get("SHOAL_BUILD_DIR", ROOT / "build")).resolve()
sys.path.insert(0, str(BUILD / "python"))


def pytest_addoption(parser):
    parser.addoption("--family", help="run only the tests with a parameter whose first word is this family")


def pytest_collection_modifyitems(config, items):
    def first_words(item):
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        return {value.partition(" ")[0] for value in values if isinstance(value, str)}

    if family := config.getoption("family", None):
        items[:] = [item for item in items if family in first_words(item)]
        if not items:
            raise pytest.UsageError(f"no test is of a family named {family}; see bench/tiny_configs.py")


@pytest.fixture(scope="session")
def build_dir():
    return BUILD


@pytest.fixture(scope="session")
def shoal(build_dir):
    """The `shoal` binary as a Command."""
    return Command(os.environ.get("SHOAL_BIN", build_dir / "shoal"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    flags = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A tab in Chromium, whose scripts must not fail."""
    with browser.new_page() as tab:
        errors = []
        tab.on("pageerror", lambda error: errors.extend([error.message]))
        yield tab
    assert not errors


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps what shoal takes from GGUF files out of the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def driver(build_dir):
    """driver("NAME") is the program built from tests/drivers/NAME.cpp, as a Command."""
    return lambda name: Command(build_dir / name)


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, tokenizers and templates, which are kept beside the repository."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is missing")
    return folder


@pytest.fixture(scope="session")
def hub_model():
    """hub_model("org/name") is that model's folder in the Hugging Face cache, downloaded if need be."""
    return downloads.model_folder


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """tiny_model("llama", **config) is the folder of a tiny random model, shared: copy it before changing it.

    Families and sizes are in bench/tiny_configs.py, and the tokenizer in tiny_models.py.
    """
    import tiny_models

    folders = {}

    def folder(family="llama", **config):
        key = json.dumps([family, config], sort_keys=True)
        if key not in folders:
            folders[key] = tiny_models.save(tmp_path_factory.mktemp(family), family, **config)
        return folders[key]

    return folder


@pytest.fixture(scope="session")
def parrot_run(shoal, tmp_path_factory):
    """A run that knows the answers in parrot.py."""
    import parrot

    return parrot.train(shoal, tmp_path_factory.mktemp("parrot"))


@pytest.fixture
def lan(shoal, tmp_path):
    """Makes hosts in network namespaces: see bench/hosts.py."""
    from bench import hosts

    if not hosts.are_possible():
        pytest.skip("network namespaces cannot be made here, or iproute2 is missing")
    if not shoal.path.with_name("libshoal_grpc.so").exists():
        pytest.skip("this build lacks gRPC")
    with hosts.Lan(shoal.path, tmp_path) as made:
        yield made
