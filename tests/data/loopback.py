"""A download host on the loopback address."""

import io
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vqa.data import coco, cocoqa, daquar, visual7w, vqa_challenge
from vqa.data.download import transfer


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_head()

    def do_GET(self):
        self.server.fetched.append(self.path[1:])
        body = self.send_head()[: self.server.cut_at]
        self.server.sent += len(body)
        self.wfile.write(body)

    def send_head(self):
        server = self.server
        body = server.files.get(self.path[1:], b"")
        status = 200 if self.path[1:] in server.files else 404
        if server.knows_ranges and "Range" in self.headers:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            body = body[start:]
            status = 206 if body else 416
        if server.statuses and (forced := server.statuses.pop(0)):
            body = b""
            status = forced
        self.send_response(status)
        self.send_header("Last-Modified", server.modified)
        if server.states_size:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    """A server whose `files` replace those of every official host."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {}
    server.fetched = []
    server.sent = 0
    server.cut_at = None  # the connection drops after so many bytes of each reply
    server.statuses = []  # of the next replies; None for the usual one
    server.states_size = server.knows_ranges = True
    server.modified = "Tue, 10 Jul 2018 17:58:17 GMT"
    server.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "PAUSES", (0, 0))
    monkeypatch.setattr(transfer, "CHUNK", 1000)
    for module, name in [
        (daquar, "HOME"),
        (daquar, "REDUCED_MIRROR"),
        (coco, "HOME"),
        (vqa_challenge, "HOME"),
    ]:
        monkeypatch.setattr(module, name, server.url)
    for module, name in [(cocoqa, "URL"), (visual7w, "QUESTIONS_URL"), (visual7w, "IMAGES_URL")]:
        monkeypatch.setattr(module, name, server.url + getattr(module, name).rsplit("/", 1)[1])
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def zipped(entries):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()
