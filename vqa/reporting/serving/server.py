"""Serves the page and the route, to this machine only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from vqa.errors import VQAError
from vqa.reporting.rendering import render
from vqa.reporting.serving.model import MAX_UPLOAD_BYTES, ServedModel
from vqa.reporting.serving.page import build_page
from vqa.reporting.serving.route import ask_route

_LOOPBACK = "127.0.0.1"


def launch(model: ServedModel, port: int | None = None) -> gr.Blocks:
    """Starts serving in the background, at the `local_url` of what it returns."""
    page = build_page(model)
    # Each is spelled out, or a GRADIO_* environment variable could turn it on.
    private: dict[str, Any] = {
        "server_name": _LOOPBACK,
        "share": False,
        "ssr_mode": False,
        "mcp_server": False,
        "enable_monitoring": False,
        "run_history": False,
    }
    # A web site can point its own name at the loopback address; its requests then carry that name.
    local_names_only = Middleware(TrustedHostMiddleware, allowed_hosts=[_LOOPBACK, "localhost"])
    try:
        with _without_proxy():
            page.launch(
                server_port=port,
                max_file_size=MAX_UPLOAD_BYTES,
                app_kwargs={"middleware": [local_names_only], "routes": [ask_route(model)]},
                head=f"<style>{render('served.css')}</style>",
                footer_links=[],
                show_error=True,
                quiet=True,
                prevent_thread_lock=True,
                **private,
            )
    except OSError as error:
        raise VQAError(f"Cannot listen on port {port or 7860}. Choose a free one with --port.") from error
    return page


@contextmanager
def _without_proxy() -> Iterator[None]:
    """Gradio requests its own page as it starts, and a proxy on another machine cannot reach it."""
    name = "no_proxy"  # in lower case, which wins over NO_PROXY
    before = os.environ.get(name)
    os.environ[name] = "*"
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
