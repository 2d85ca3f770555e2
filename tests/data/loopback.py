"""A download host on the loopback address."""

import io
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from vqa.data import coco, cocoqa, daquar, visual7w, vqa_challenge


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = self.server.files.get(self.path[1:])
        self.send_response(404 if body is None else 200)
        if self.server.states_size:
            self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()

    def do_GET(self):
        self.server.fetched.append(self.path[1:])
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path[1:], b"")[: self.server.cut_at])

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch):
    """A server whose `files` replace those of every official host."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.fetched, server.cut_at, server.states_size = {}, [], None, True
    server.url = f"http://127.0.0.1:{server.server_port}/"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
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
