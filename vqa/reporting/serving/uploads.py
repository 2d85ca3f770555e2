"""Requests that carry an image, as a form or as JSON."""

import base64
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message

from vqa.errors import VQAError

MAX_UPLOAD_BYTES = 50 * 2**20
_MAX_CHOICES = 1000
_MAX_COMMAS = 20_000  # refusing a whole data set's JSON field by field would take minutes
AnswerText = Annotated[str, pydantic.Field(max_length=1000)]


class Upload(pydantic.BaseModel, extra="forbid"):
    image: bytes


class Query(Upload):
    question: Annotated[list[str], pydantic.Field(min_length=1, max_length=100)] | str
    choices: list[AnswerText] = pydantic.Field([], max_length=_MAX_CHOICES)
    top: pydantic.PositiveInt = 5
    risk: float | None = None


class Correction(Upload):
    question: str
    answer: AnswerText


Fields = TypeVar("Fields", bound=Upload)


def upload_route(
    path: str, schema: type[Fields], respond: Callable[[Request, Fields, Path], Response]
) -> Route:
    """`respond` runs in a thread. It gets the checked fields, and the image as a file that goes after it."""

    def with_file(request: Request, fields: Fields, file_name: str) -> Response:
        with tempfile.TemporaryDirectory() as folder:
            # Refusals and lessons quote the sender's file name, and its suffix tells some formats.
            name = re.sub(r"[^\w .-]", "_", Path(file_name).name)[-60:].strip(". ")
            file = Path(folder) / (name or "image")
            file.write_bytes(fields.image)
            return respond(request, fields, file)

    async def endpoint(request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        limited = _size_limited(request)
        try:
            if media_type == "multipart/form-data":
                fields, file_name = await _read_form(limited, schema)
            elif media_type == "application/json":
                fields, file_name = await run_in_threadpool(_read_json, await limited.body(), schema), ""
            else:
                raise HTTPException(415, "Send multipart/form-data, as curl -F does, or application/json.")
        except pydantic.ValidationError as error:
            first = error.errors(include_input=False)[0]
            raise VQAError(f"{next(iter(first['loc']), 'The request'):.100}: {first['msg']}.") from None
        except ClientDisconnect:
            raise VQAError("The request was cut short.") from None
        return await run_in_threadpool(with_file, request, fields, file_name)

    return Route(path, endpoint, methods=["POST"])


def _size_limited(request: Request) -> Request:
    """Refuses by the declared length before reading, and by the bytes received where none is declared.

    Starlette's own `max_body_size` replies in plain text, and every refusal here is JSON.
    """
    declared, received = int(request.headers.get("content-length", 0)), 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive() if declared <= MAX_UPLOAD_BYTES else {}
        received += len(message.get("body", b""))
        if max(declared, received) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"The request is over {MAX_UPLOAD_BYTES / 2**20:g} MB.")
        return message

    return Request(request.scope, receive)


async def _read_form(request: Request, schema: type[Fields]) -> tuple[Fields, str]:
    async with request.form(max_files=1, max_fields=2 * _MAX_CHOICES) as form:
        upload = form.get("image")
        if not isinstance(upload, UploadFile):
            raise VQAError("image: Send the picture as a file, as in curl -F image=@kitchen.jpg.")
        lists = {
            name: form.getlist(name) for name in form if name == "choices" or len(form.getlist(name)) > 1
        }
        if repeated := lists.keys() - {"choices", "question"}:
            raise VQAError(f"{min(repeated):.100}: Give it once.")
        fields: dict[str, Any] = {**form, **lists, "image": await upload.read()}
        return schema.model_validate(fields), upload.filename or ""


def _read_json(body: bytes, schema: type[Fields]) -> Fields:
    if body.count(b",") > _MAX_COMMAS:
        raise VQAError("The request holds far more values than the questions about one picture have.")
    fields = schema.model_validate_json(body)
    text = fields.image.partition(b",")[2] if fields.image.startswith(b"data:") else fields.image
    try:
        fields.image = base64.b64decode(text.translate(None, b" \r\n"), validate=True)
    except ValueError:
        raise VQAError("image: Send the file's bytes in base64, not its path or address.") from None
    return fields
