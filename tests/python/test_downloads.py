"""In CI, a Hub that is down must not turn the tests of real models into skips."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from downloads import model_folder


@pytest.mark.parametrize(
    ("ci", "status", "outcome"),
    [
        ("true", 403, pytest.skip),
        ("true", 404, pytest.skip),
        ("true", 500, pytest.fail),
        ("", 500, pytest.skip),
    ],
)
def test_a_failed_download(monkeypatch, tmp_path, ci, status, outcome):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    monkeypatch.setenv("CI", ci)
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
            model_folder("nobody/nothing", endpoint=endpoint, cache_dir=tmp_path, token=False)
        hub.shutdown()
    assert raised.type is outcome.Exception
