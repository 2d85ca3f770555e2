"""The Gradio page behind `vqa-serve`. Users' text goes only into components that show it as plain text."""

import html
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from vqa.errors import VQAError
from vqa.features.images import open_image
from vqa.reporting.figures import WORD_COLOURS, drawable_layers, fit, marked_words, overlay

if TYPE_CHECKING:
    from vqa.answerer import Answerer

MAX_UPLOAD = "50mb"

_LOOPBACK = "127.0.0.1"
_PICTURE_PIXELS = 640
_RANKS = dict(zip(WORD_COLOURS, ("1st", "2nd", "3rd"), strict=True))
_DAY = 24 * 60 * 60


def build_app(answerer: "Answerer", name: str, out: Path) -> gr.Blocks:
    """The page for one model. With an exemplar memory it can also teach, and save the result to `out`."""
    # Uploads are deleted after a day, and when the server stops.
    with gr.Blocks(title="Ask about a picture", analytics_enabled=False, delete_cache=(_DAY, _DAY)) as app:
        gr.Markdown("# Ask about a picture")
        with gr.Row():
            with gr.Column():
                picture = gr.Image(
                    label="Picture",
                    sources=["upload", "clipboard"],
                    height=360,
                    buttons=[],
                    elem_id="picture",
                )
                picture.preprocess = _file_as_sent
                question = gr.Textbox(label="Question", max_lines=1)
                choices = gr.Textbox(label="Choices (optional, one a line)", lines=2)
                ask_button = gr.Button("Ask", variant="primary")
                with gr.Group(visible=answerer.can_learn):
                    correction = gr.Textbox(label="The right answer", max_lines=1)
                    with gr.Row():
                        teach_button = gr.Button("Teach")
                        save_button = gr.Button("Save")
                status = gr.Textbox(f"Loaded {name}.", label="Status", interactive=False, elem_id="status")
            with gr.Column():
                top = gr.Label(label="Answer", elem_id="answer")
                layers = gr.Gallery(
                    label="Attention",
                    height="auto",  # a fixed height crops the pictures
                    fit_columns=False,
                    object_fit="contain",
                    format="png",
                    buttons=[],
                    elem_id="attention",
                )
                words = gr.HighlightedText(
                    label="The question as the model read it",
                    color_map={rank: colour for colour, rank in _RANKS.items()} | {"unknown": "gray"},
                    elem_id="words",
                )
        evidence = gr.Dataframe(
            label="Evidence: stored examples that support the answer",
            headers=["Question", "Answer", "Picture", "Similarity", "From"],
            column_widths=["36%", "20%", "20%", "12%", "12%"],
            datatype="str",
            interactive=False,
            wrap=True,
            buttons=[],
            visible=answerer.can_learn,
            elem_id="evidence",
        )

        def ask(path: str | None, text: str, listed: str) -> tuple[Any, ...]:
            with _shown_to_user():
                image = open_image(_uploaded(path))
                candidates = [line.strip() for line in listed.splitlines() if line.strip()]
                result = answerer.ask(image, text, choices=candidates or None)
            small = fit(image, _PICTURE_PIXELS)
            colours = [colour for _, colour in marked_words(result)] or [None] * len(result.words)
            return (
                dict(result.top),
                [
                    (overlay(small, weights, result.boxes), f"Layer {number}")
                    for number, weights in enumerate(drawable_layers(result), start=1)
                ],
                [
                    (f"{word} ", "unknown" if word in result.unknown_words else _RANKS.get(colour or ""))
                    for word, colour in zip(result.words, colours, strict=True)
                ],
                [
                    [
                        e.question,
                        e.answer,
                        e.image,
                        f"{e.similarity:.2f}",
                        "taught" if e.taught else "training",
                    ]
                    for e in result.evidence
                ],
            )

        def teach(path: str | None, text: str, answer: str) -> str:
            with _shown_to_user():
                answerer.teach(_uploaded(path), text, answer)
            return f"Taught: {answer}. Press Save to keep it."

        def save() -> str:
            with _shown_to_user():
                answerer.save(out)
            return f"Saved to {out}."

        # One queue for all three, so that the memory never changes in the middle of an answer or a save.
        in_turn: dict[str, Any] = {"concurrency_id": "model", "api_visibility": "private"}
        asking = (ask, [picture, question, choices], [top, layers, words, evidence])
        gr.on([ask_button.click, question.submit], *asking, **in_turn)
        if answerer.can_learn:
            teach_button.click(teach, [picture, question, correction], status, **in_turn).success(
                *asking, **in_turn
            )
            save_button.click(save, None, status, **in_turn)
    return app


def launch(app: gr.Blocks, port: int | None = None) -> str:
    """Start serving in the background and return the address."""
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
            _, address, _ = app.launch(
                server_port=port,
                max_file_size=MAX_UPLOAD,
                app_kwargs={"middleware": [local_names_only]},
                footer_links=[],
                show_error=True,
                quiet=True,
                prevent_thread_lock=True,
                **private,
            )
    except OSError as error:
        raise VQAError(f"Cannot listen on port {port or 7860}. Choose a free one with --port.") from error
    return address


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


def _file_as_sent(upload: Any) -> str | None:
    """Replaces Gradio's own decoding, so that a file is read, or refused, exactly as by `vqa-ask`."""
    return upload and upload.path


def _uploaded(path: str | None) -> Path:
    if path is None:
        raise VQAError("Drop in a picture first.")
    return Path(path)


@contextmanager
def _shown_to_user() -> Iterator[None]:
    try:
        yield
    except (VQAError, OSError) as error:
        raise gr.Error(html.escape(str(error)), print_exception=False) from error  # Gradio reads it as HTML
