"""Batches as a user of the OpenAI SDK makes and reads them."""

import json

from openai.types import Batch

from harness.gateway import wait_for

CHAT = "/v1/chat/completions"


def line(custom_id, url=CHAT, **body):
    body = body or {"messages": [{"role": "user", "content": f"Question {custom_id}"}]}
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


def numbered(count):
    return [line(f"line-{number}") for number in range(count)]


def upload(sdk, content, **options):
    content = content if isinstance(content, bytes) else "".join(f"{each}\n" for each in content).encode()
    return sdk.files.create(file=("in.jsonl", content), purpose="batch", **options)


def submit(sdk, content, endpoint=CHAT, **options):
    file = upload(sdk, content)
    return sdk.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window="24h", **options)


def ended(sdk, batch):
    wait_for(lambda: sdk.batches.retrieve(batch.id).status not in ("validating", "in_progress", "cancelling"), 60)
    return Batch.model_validate(sdk.batches.with_raw_response.retrieve(batch.id).http_response.json(), strict=True)


def results(sdk, file_id):
    return [json.loads(each) for each in sdk.files.content(file_id).content.splitlines()] if file_id else []


def custom_ids(sdk, *file_ids):
    return sorted(result["custom_id"] for file_id in file_ids for result in results(sdk, file_id))


def ids_of(count):
    return sorted(f"line-{number}" for number in range(count))
