"""The requests that upload a file and create a batch."""

import time
from typing import Annotated, Literal

from pydantic import Field

from gateway.api.body import RequestModel
from gateway.api.responses.shapes.request import Metadata
from gateway.core.object_ids import new_id
from gateway.store.batches import Batch

WINDOW_SECONDS = 24 * 3600


class ExpiresAfter(RequestModel):
    """It says how long a file is kept."""

    anchor: Literal["created_at"]
    seconds: Annotated[int, Field(ge=3600, le=30 * 24 * 3600)]


class NewFile(RequestModel):
    """Holds the fields of an upload's form, beside the file."""

    purpose: Literal["batch"]
    expires_after: ExpiresAfter | None = None


class NewBatch(RequestModel):
    """Is the body of a request to run each line of a file."""

    input_file_id: str
    endpoint: Literal["/v1/chat/completions", "/v1/responses", "/v1/completions"]
    completion_window: Literal["24h"]
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None

    def batch(self) -> Batch:
        now = int(time.time())
        return Batch(
            id=new_id("batch"),
            endpoint=self.endpoint,
            input_file_id=self.input_file_id,
            metadata=self.metadata,
            created_at=now,
            expires_at=now + WINDOW_SECONDS,
        )
