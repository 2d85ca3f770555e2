"""POST /api/ask: a picture and a question, as a form or as JSON, give a `Result` as JSON."""

import base64
import re
import tempfile
from pathlib import Path
from typing import Any

import pydantic
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from vqa.errors import VQAError
from vqa.reporting.serving.model import MAX_CHOICES, MAX_UPLOAD_BYTES, ServedModel
from vqa.result import as_json

PATH = "/api/ask"

_MAX_COMMAS = 20_000  # refusing a whole data set's JSON field by field would take minutes


class Query(pydantic.BaseModel, extra="forbid"):
    image: bytes
    question: str
    choices: list[str] = pydantic.Field(default=[], max_length=MAX_CHOICES)
    top: pydantic.PositiveInt = 5
    risk: float | None = None


def ask_route(model: ServedModel) -> Route:
    async def ask(request: Request) -> Response:
        try:
            query, file_name = await _read(_size_limited(request))
            answer = await run_in_threadpool(_answer, model, query, file_name)
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            field = ".".join(map(str, first["loc"])) or "The request"
            raise HTTPException(400, f"{field:.100}: {first['msg']}.") from None
        except VQAError as error:
            raise HTTPException(400, str(error)) from None
        except ClientDisconnect:
            raise HTTPException(400, "The request was cut short.") from None
        return Response(answer, media_type="application/json")

    return Route(PATH, ask, methods=["POST"])


def _size_limited(request: Request) -> Request:
    """Refuses by the declared length before reading, and by the bytes received where none is declared."""
    too_large = HTTPException(413, f"The request is over {MAX_UPLOAD_BYTES / 2**20:g} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > MAX_UPLOAD_BYTES:
            raise too_large
        return message

    return Request(request.scope, receive)


async def _read(request: Request) -> tuple[Query, str]:
    """The query, and the name of its picture."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        return await _read_form(request)
    if media_type == "application/json":
        return await run_in_threadpool(_read_json, await request.body()), "image"
    raise HTTPException(415, "Send multipart/form-data, as curl -F does, or application/json.")


async def _read_form(request: Request) -> tuple[Query, str]:
    async with request.form(max_files=1, max_fields=2 * MAX_CHOICES) as form:
        upload = form.get("image")
        if not isinstance(upload, UploadFile):
            raise VQAError("image: Send the picture as a file, as in curl -F image=@kitchen.jpg.")
        if repeated := [name for name in form if name != "choices" and len(form.getlist(name)) > 1]:
            raise VQAError(f"{repeated[0]:.100}: Give it once.")
        fields: dict[str, Any] = {**form, "image": await upload.read(), "choices": form.getlist("choices")}
        return Query.model_validate(fields), upload.filename or ""


def _read_json(body: bytes) -> Query:
    if body.count(b",") > _MAX_COMMAS:
        raise VQAError("The request holds far more values than one question has.")
    query = Query.model_validate_json(body)
    text = query.image.partition(b",")[2] if query.image.startswith(b"data:") else query.image
    try:
        query.image = base64.b64decode(text.translate(None, b" \r\n"), validate=True)
    except ValueError:
        raise VQAError("image: Send the file's bytes in base64, not its path or address.") from None
    return query


def _answer(model: ServedModel, query: Query, file_name: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # The sender's name for it is kept, as refusals quote it and some formats are known by their ending.
        name = re.sub(r"[^\w .-]", "_", Path(file_name).name)[-60:].strip(". ")
        upload = Path(folder) / (name or "image")
        upload.write_bytes(query.image)
        result = model.ask(upload, query.question, query.choices, query.top, query.risk)
        notes = model.notes_on_choices(upload, query.question, query.choices)
    return as_json(query.question, result, notes=notes)
