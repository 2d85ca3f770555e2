"""The socket of `vqa-serve`, and the web server on it."""

import errno
import signal
import socket
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from vqa.errors import VQAError
from vqa.reporting.serving.site import Site

_DEFAULT_PORTS = range(7860, 7960)


def listen(host: str, port: int | None) -> socket.socket:
    """Without a `port`, on the first free one of the default ports."""
    ports = _DEFAULT_PORTS if port is None else [port]
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for number in ports:
        try:
            return socket.create_server((host, number), family=family)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise VQAError(f"Cannot listen on --host {host}: {error.strerror}.") from None
    raise VQAError(f"Cannot listen on port {ports[0]}. Choose a free one with --port.")


def run(site: Site, listening: socket.socket) -> None:
    """Serves until Ctrl-C, `docker stop` or a closed terminal, each of which raises KeyboardInterrupt."""
    health = Route("/health", JSONResponse({"status": "ok"}))  # needs neither a thread nor the model's turn
    refusals = dict.fromkeys([HTTPException, VQAError], _refusal)
    app = Starlette(routes=[health, *site.routes()], exception_handlers=refusals)
    if site.is_loopback:  # a web site can point its own name at the loopback; its requests carry that name
        local_names = [listening.getsockname()[0], "127.0.0.1", "[::1]", "localhost"]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=local_names)
    for stop in signal.Signals:
        if stop.name in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) == signal.SIG_DFL:  # not under nohup
            signal.signal(stop, signal.default_int_handler)
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off")).run([listening])


async def _refusal(_: object, error: Any) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    return JSONResponse({"detail": str(error)}, 400)
