"""What the mock Hubs that serve ranges of files share."""

import hashlib
from http.server import BaseHTTPRequestHandler

COMMIT = "c" * 40


class FileHandler(BaseHTTPRequestHandler):
    """A subclass's send_headers() answers with send_file() or send(), and returns the body.

    Its count() is told of each body that is sent.
    """

    def do_HEAD(self):
        self.send_headers()

    def do_GET(self):
        body = self.send_headers()
        self.count(body)
        self.wfile.write(body)

    def send_file(self, body, *, has_ranges=True):
        """An empty body stands for a file that is absent."""
        status, headers = 200, headers_for(body)
        if not body:
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        elif self.headers["Range"] and has_ranges:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            status, body = 206, body[first : last + 1]
        return self.send(status, headers, body)

    def send(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def log_message(self, *args):
        pass


def headers_for(body):
    return {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha256(body).hexdigest()}
