"""The JSON route for programs, and the page for asking and teaching.

The browser keeps the image and sends it with each request, so an open tab outlives a restart. The page's
actions reply with HTML by the id of the element that it fills.
"""

import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from vqa.errors import VQAError
from vqa.reporting.figures import attention_addresses, heaviest_words, jpeg_address
from vqa.reporting.rendering import macros, render
from vqa.reporting.serving.introduction import Examples, Introduction
from vqa.reporting.serving.model import ServedModel
from vqa.reporting.serving.uploads import MAX_UPLOAD_BYTES, Correction, Query, Upload, upload_route
from vqa.result import as_json

_PARTS = macros("served_parts.html.jinja")
_PRIVATE = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}
_IMAGE_PIXELS = 640
_THUMBNAIL_PIXELS = 200
_NO_TOKEN = "That takes the token in the address that vqa-serve printed. A restart prints a new one."


@dataclass
class Site:
    """The routes, and who may use them."""

    model: ServedModel
    introduction: Introduction
    token: str
    is_loopback: bool

    def routes(self) -> list[Route]:
        return [
            upload_route("/api/ask", Query, self._ask_for_json),
            Route("/", self._page),
            Route("/page/examples", self._examples),
            Route("/page/examples/{number:int}", self._example_file),
            upload_route("/page/preview", Upload, self._preview),
            upload_route("/page/ask", Query, self._ask),
            upload_route("/page/teach", Correction, self._teach),
            Route("/page/forget/{key}", self._forget, methods=["POST"]),
            Route("/page/save", self._save, methods=["POST"]),
        ]

    def _has_token(self, request: Request) -> bool:
        """The token allows teaching, saving, and seeing the images of the model's data."""
        given = request.query_params.get("token") or request.headers.get("authorization", "")
        return secrets.compare_digest(given.removeprefix("Bearer ").encode(), self.token.encode())

    def _may_read_data(self, request: Request) -> bool:
        """Whether a reply may quote the questions that the model was trained on or taught."""
        return self.is_loopback or self._has_token(request)

    def _ask_for_json(self, request: Request, query: Query, file: Path) -> Response:
        answers = self.model.ask(file, query, self._may_read_data(request))
        text = ", ".join(as_json(question, result) for question, result in answers)
        body = text if isinstance(query.question, str) else f"[{text}]"
        return Response(body, media_type="application/json")

    def _page(self, request: Request) -> Response:
        page = render(
            "served.html.jinja",
            model=self.model,
            description=self.introduction.description,
            may_read_data=self._may_read_data(request),
            lessons=self._lessons() if self._has_token(request) else None,
            max_bytes=MAX_UPLOAD_BYTES,
        )
        return HTMLResponse(page, headers=_PRIVATE)

    def _visible_examples(self, request: Request) -> Examples:
        if self._has_token(request) or not self.introduction.is_from_data:
            return self.introduction.examples
        return Examples(self.introduction.examples.kinds if self._may_read_data(request) else [], [])

    def _examples(self, request: Request) -> Response:
        examples = self._visible_examples(request)
        pictured = []
        for number, (file, question) in enumerate(examples.pictured):
            with suppress(VQAError):  # the questions may be on this machine without their images
                address = jpeg_address(self.model.preview(file, _THUMBNAIL_PIXELS))
                pictured.append((number, file.name, question, address))
        return JSONResponse({"examples": _PARTS.examples(pictured), "kinds": _PARTS.kinds(examples.kinds)})

    def _example_file(self, request: Request) -> Response:
        pictured = self._visible_examples(request).pictured
        if request.path_params["number"] >= len(pictured):
            raise HTTPException(403, _NO_TOKEN)
        file, _ = pictured[request.path_params["number"]]
        self.model.preview(file, _THUMBNAIL_PIXELS)  # a stranger's model may name any file: send only images
        return FileResponse(file, media_type="application/octet-stream", headers=_PRIVATE)

    def _preview(self, request: Request, upload: Upload, file: Path) -> Response:
        """The image as the model will see it, also in formats that a browser cannot show."""
        address = jpeg_address(self.model.preview(file, _IMAGE_PIXELS))
        return JSONResponse({"preview": _PARTS.preview(address, file.name), "answer": ""})

    def _ask(self, request: Request, query: Query, file: Path) -> Response:
        question, result = self.model.ask(file, query, self._may_read_data(request))[0]
        images = attention_addresses(self.model.preview(file, _IMAGE_PIXELS), result)
        answer = _PARTS.answer(question, result, self.model.risk, images, heaviest_words(result))
        return JSONResponse({"answer": answer})

    def _teach(self, request: Request, correction: Correction, file: Path) -> Response:
        self._require_teacher(request)
        self.model.teach(file, correction.question, correction.answer)
        return self._changed(f"Taught “{correction.answer.strip()}”.")

    def _forget(self, request: Request) -> Response:
        self._require_teacher(request)
        for lesson in self.model.lessons:
            if str(hash(lesson)) == request.path_params["key"]:
                self.model.forget(lesson)
                return self._changed(f"Forgot “{lesson.answer}”.")
        return self._changed("That lesson is no longer in this list.")

    def _save(self, request: Request) -> Response:
        self._require_teacher(request)
        return self._changed(f"Saved to {self.model.save()}.")

    def _require_teacher(self, request: Request) -> None:
        if not self.model.can_learn:
            raise HTTPException(403, "This server is read-only.")
        if not self._has_token(request):
            raise HTTPException(403, _NO_TOKEN)

    def _changed(self, message: str) -> Response:
        return JSONResponse({"message": _PARTS.text(message), "lessons": self._lessons()})

    def _lessons(self) -> str:
        newest_first = [(hash(lesson), lesson) for lesson in reversed(self.model.lessons)]
        return _PARTS.lessons(newest_first, self.model.unsaved)
