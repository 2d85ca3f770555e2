"""Reads back what the W&B client wrote offline, and stands in for its server."""

import json
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

HEADER, BLOCK = 7, 32768


def offline_runs(root):
    """Each offline run under `root`, oldest first."""
    paths = sorted(Path(root).glob("**/offline-run-*/*.wandb"), key=lambda path: path.stat().st_mtime_ns)
    return [_run(path) for path in paths]


def _run(path):
    run = SimpleNamespace(files=path.parent / "files", history=[], summary={}, exit_code=None)
    for record in _records(path.read_bytes()):
        kind = record.WhichOneof("record_type")
        if kind == "run":
            run.id, run.name, run.group = record.run.run_id, record.run.display_name, record.run.run_group
            run.config = _items(record.run.config.update)
        elif kind == "history":
            run.history.append(_items(record.history.item))
        elif kind == "summary":
            run.summary |= _items(record.summary.update)
        elif kind == "exit":
            run.exit_code = record.exit.exit_code
    return run


def _items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    """The file is a LevelDB log: records are cut to fit blocks, and kinds 1 and 4 end one."""
    from wandb.proto.wandb_internal_pb2 import Record

    position, pending = HEADER, b""
    while position + HEADER <= len(data):
        if BLOCK - position % BLOCK < HEADER:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pending += data[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        project = {"name": "vqa", "entity": {"name": "team"}}
        run = {"id": "1", "name": (request.get("variables") or {}).get("name"), "project": project}
        answer = {
            "viewer": {"id": "1", "entity": "team", "username": "user"},
            "upsertView": {"view": {"id": "1", "name": "nw-abc-v"}},
            "upsertBucket": {"bucket": run},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []},
        }
        status, message = self.server.refusal(request) or (self.server.status, None)
        body = json.dumps({"errors": [{"message": message}]} if message else {"data": answer}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.status = [], 200
        server.refusal = lambda request: None  # or a status and a message
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
