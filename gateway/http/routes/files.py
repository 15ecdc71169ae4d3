"""`/v1/files`, which holds the input and the results of batches."""

import codecs
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message

from gateway.api.batches.request import NewFile
from gateway.api.body import explained
from gateway.core import bounds
from gateway.core.errors import InvalidRequest, TooLarge
from gateway.core.stats import as_label
from gateway.http.middleware import owner_of
from gateway.http.replies import json_response
from gateway.http.routes.paging import list_response
from gateway.store.files import PART_BYTES, Files
from gateway.store.items import PageRequest

# Room for the form's other fields and its boundaries.
_FORM_BYTES = 2**16
_FORM_SCHEMA = {
    "required": ["file", "purpose"],
    "properties": {"file": {"type": "string", "format": "binary"}, "purpose": {"const": "batch"}},
}


def routes(files: Files) -> APIRouter:
    router = APIRouter(prefix="/v1/files")

    @router.post("", openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}})
    async def upload_file(request: Request) -> Response:
        form = await _read_form(request)
        try:
            upload = await _checked_upload(form)
            expiry, name = _fields_of(form).expires_after, as_label(upload.filename or "")
            return json_response(
                await files.add(owner_of(request), name, _parts(upload), expiry.seconds if expiry else None)
            )
        finally:
            await form.close()

    @router.get("")
    async def list_files(
        request: Request,
        after: str | None = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 10_000,
        order: Literal["asc", "desc"] = "desc",
        purpose: str | None = None,
    ) -> Response:
        return list_response(*await files.page(owner_of(request), PageRequest(after, limit, order == "asc"), purpose))

    @router.get("/{file_id}")
    async def retrieve_file(request: Request, file_id: str) -> Response:
        return json_response(await files.get(owner_of(request), file_id))

    @router.get("/{file_id}/content")
    async def download_file(request: Request, file_id: str) -> Response:
        file = await files.get(owner_of(request), file_id)
        # With the length, a client notices a download that breaks off.
        headers = {"content-length": str(file.bytes), "x-content-type-options": "nosniff"}
        return StreamingResponse(files.content(file.id, file.bytes), 200, headers, "application/octet-stream")

    @router.delete("/{file_id}")
    async def delete_file(request: Request, file_id: str) -> Response:
        await files.delete(owner_of(request), file_id)
        return json_response({"id": file_id, "object": "file", "deleted": True})

    return router


async def _read_form(request: Request) -> FormData:
    """The library keeps the file in the folder for temporary files, and has no limit on its size."""
    _check_size(int(request.headers.get("content-length", 0)) - _FORM_BYTES)
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        _check_size(received - _FORM_BYTES)
        return message

    try:
        return await Request(request.scope, receive).form(max_files=1, max_fields=16, max_part_size=1024)
    except HTTPException as error:
        raise InvalidRequest(f"The body is not a valid form: {error.detail}") from None


async def _checked_upload(form: FormData) -> UploadFile:
    if not isinstance(upload := form.get("file"), UploadFile):
        raise InvalidRequest("Send the file as multipart/form-data, in the field 'file'.", param="file")
    _check_size(upload.size or 0)
    if await upload.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise InvalidRequest("The file is UTF-16 text. Save it as UTF-8.", param="file")
    await upload.seek(0)
    return upload


def _fields_of(form: FormData) -> NewFile:
    expiry = {name: form[field] for name in ("anchor", "seconds") if (field := f"expires_after[{name}]") in form}
    try:
        return NewFile.model_validate({**form, "expires_after": expiry or None})
    except ValidationError as error:
        raise explained(error) from None


def _check_size(size: int) -> None:
    if size > bounds.FILE_BYTES:
        raise TooLarge(f"The file is larger than {bounds.FILE_BYTES // 2**20} MiB.", param="file")


async def _parts(upload: UploadFile) -> AsyncIterator[bytes]:
    while part := await upload.read(PART_BYTES):
        yield part
