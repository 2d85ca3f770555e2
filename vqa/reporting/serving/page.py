"""The page for asking and teaching. Gradio takes the inputs, and templates show what comes back."""

from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from vqa.errors import VQAError
from vqa.reporting.figures import attention_addresses, heaviest_words
from vqa.reporting.rendering import macros
from vqa.reporting.serving.model import ServedModel

_PARTS = macros("served.html.jinja")
_PICTURE_PIXELS = 640
_DAY = 24 * 60 * 60
# On a phone the answer is under the inputs, and out of sight.
_SHOW_ANSWER = """() => requestAnimationFrame(
    () => document.querySelector("#answer .verdict")?.scrollIntoView({block: "nearest"})
)"""


def build_page(model: ServedModel) -> gr.Blocks:
    # Uploads are deleted after a day, and when the server stops.
    with gr.Blocks(title="Ask about a picture", analytics_enabled=False, delete_cache=(_DAY, _DAY)) as page:
        _html("title", _PARTS.title(model.name, model.risk))
        upload = gr.State()  # the file as it was sent; `picture` holds only its preview
        with gr.Row(elem_id="columns"):
            with gr.Column():
                picture = gr.Image(
                    label="Picture",
                    sources=["upload", "clipboard"],
                    interactive=True,
                    height="min(360px, 35vh)",
                    format="png",
                    buttons=[],
                    elem_id="picture",
                )
                picture.preprocess = _file_as_sent
                question = gr.Textbox(label="Question", max_lines=1)
                choices = gr.Textbox(label="Choices (optional, one a line)", lines=2)
                ask_button = gr.Button("Ask", variant="primary")
            with gr.Column(elem_id="answer-column"):
                answer = _html("answer", _PARTS.no_answer())
            with gr.Column(visible=model.can_learn):
                correction = gr.Textbox(label="The right answer", max_lines=1)
                with gr.Row():
                    teach_button = gr.Button("Teach", min_width=100)
                    save_button = gr.Button("Save", min_width=100)
                status = _html("status")

        actions = _Actions(model)
        # One queue for all, so that a slow answer never lands beside a later picture.
        in_turn: dict[str, Any] = {
            "concurrency_id": "model",
            "trigger_mode": "multiple",  # or Gradio drops an action while the one before it runs
            "api_visibility": "private",
            "show_progress": "minimal",
        }
        asked = [upload, question, choices]
        changing = [picture.upload, picture.clear]
        asking = [ask_button.click, question.submit]
        for event in (
            gr.on(changing, actions.change_picture, picture, [upload, picture, answer], **in_turn),
            gr.on(asking, actions.ask, asked, answer, **in_turn),
        ):
            event.then(None, js=_SHOW_ANSWER)
        if model.can_learn:
            teaching = [teach_button.click, correction.submit]
            gr.on(teaching, actions.teach, [*asked, correction], [status, answer], **in_turn)
            save_button.click(actions.save, None, status, **in_turn)
            # A reload keeps the count of unsaved lessons, and any other action ends the last message.
            gr.on([page.load, *changing, *asking], actions.status, None, status, **in_turn)
    return page


class _Actions:
    """What the controls do. A refusal is shown where the result would be, and the next one replaces it."""

    def __init__(self, model: ServedModel) -> None:
        self._model = model

    def change_picture(self, upload: Path | None) -> tuple[Path | None, Image.Image | None, str]:
        """The preview is what the model will see, also of formats that a browser cannot show."""
        try:
            preview = self._model.preview(upload, _PICTURE_PIXELS) if upload else None
        except VQAError as error:
            return None, None, _PARTS.no_answer(str(error))
        return upload, preview, _PARTS.no_answer()

    def ask(self, upload: Path | None, question: str, listed: str) -> str:
        choices = [line.strip() for line in listed.splitlines() if line.strip()]
        try:
            upload = _required(upload)
            result = self._model.ask(upload, question, choices)
            notes = self._model.notes_on_choices(upload, question, choices)
            picture = self._model.preview(upload, _PICTURE_PIXELS)
        except VQAError as error:
            return _PARTS.no_answer(str(error))
        return _PARTS.answer(
            question=question,
            result=result,
            risk=self._model.risk,
            notes=notes,
            pictures=attention_addresses(picture, result),
            heaviest=heaviest_words(result),
        )

    def teach(self, upload: Path | None, question: str, listed: str, answer: str) -> tuple[str, Any]:
        try:
            self._model.teach(_required(upload), question, answer)
        except VQAError as error:
            return self._status(f"Not taught. {error}", is_error=True), gr.skip()
        return self._status(f"Taught “{answer.strip()}”."), self.ask(upload, question, listed)

    def save(self) -> str:
        try:
            return self._status(f"Saved to {self._model.save()}.")
        except VQAError as error:
            return self._status(f"Not saved. {error}", is_error=True)

    def status(self) -> str:
        return self._status()

    def _status(self, message: str = "", is_error: bool = False) -> str:
        unsaved = self._model.unsaved_lessons
        return _PARTS.status(message=message, is_error=is_error, unsaved=unsaved)


def _html(name: str, content: str = "") -> gr.HTML:
    return gr.HTML(content, elem_id=name, apply_default_css=False)


def _file_as_sent(sent: Any) -> Path | None:
    """Replaces Gradio's own decoding, so that a file is read, or refused, exactly as by `vqa-ask`."""
    return Path(sent.path) if sent else None


def _required(upload: Path | None) -> Path:
    if upload is None:
        raise VQAError("Drop in a picture first.")
    return upload
