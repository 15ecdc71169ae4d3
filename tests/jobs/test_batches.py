"""Files and batches through the OpenAI SDK, on SQLite and on PostgreSQL."""

import json
import time

import openai
import pytest
from openai.types import Completion, FileObject
from openai.types.chat import ChatCompletion

from gateway.core import bounds
from gateway.store import tables
from harness.gateway import wait_for
from harness.harmony import answer
from harness.responses import checked_response
from harness.stores import as_other
from harness.streams import ENDLESS
from tests.jobs.batch_files import CHAT, custom_ids, ended, ids_of, line, numbered, results, submit, upload


@pytest.fixture
def sdk(site):
    return site.first.sdk


def test_a_chat_batch(site, sdk, engine):
    expiry = {"anchor": "created_at", "seconds": 3600}
    created = submit(sdk, numbered(5), metadata={"job": "nightly"}, output_expires_after=expiry)
    assert (created.status, created.expires_at - created.created_at) == ("validating", 24 * 3600)
    batch = ended(site.second.sdk, created)
    assert (batch.status, batch.metadata, batch.error_file_id) == ("completed", {"job": "nightly"}, None)
    assert batch.request_counts.to_dict() == {"total": 5, "completed": 5, "failed": 0}
    assert batch.created_at <= batch.in_progress_at <= batch.completed_at
    assert custom_ids(sdk, batch.output_file_id) == ids_of(5)
    replies = [ChatCompletion.model_validate(each["response"]["body"]) for each in results(sdk, batch.output_file_id)]
    assert {reply.choices[0].message.content for reply in replies} == {"Hello."}
    assert batch.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies) > 0
    assert [sent["priority"] for sent in engine.requests] == [2**31 - 1] * 5
    output = sdk.files.retrieve(batch.output_file_id)
    assert (output.purpose, output.expires_at - output.created_at) == ("batch_output", 3600)
    with pytest.raises(openai.ConflictError):
        sdk.batches.cancel(batch.id)
    with pytest.raises(openai.BadRequestError, match="purpose"):
        sdk.batches.create(input_file_id=output.id, endpoint=CHAT, completion_window="24h")


def test_responses_and_completions(sdk, engine):
    batch = ended(sdk, submit(sdk, [line("a", "/v1/responses", input="Hi")], "/v1/responses"))
    response = checked_response(results(sdk, batch.output_file_id)[0]["response"]["body"])
    assert sdk.responses.retrieve(response["id"]).output_text == "Hello."
    engine.say(" upon a time")
    batch = ended(sdk, submit(sdk, [line("a", "/v1/completions", prompt="Once", logprobs=1)], "/v1/completions"))
    (choice,) = Completion.model_validate(results(sdk, batch.output_file_id)[0]["response"]["body"]).choices
    assert (choice.text, len(choice.logprobs.tokens)) == (" upon a time", 3)
    assert engine.requests[0]["priority"] == 2**31 - 1


def test_a_bad_line_is_reported_and_the_rest_run(sdk):
    hello = [{"role": "user", "content": "One\u2028line"}]
    lines = [
        "\ufeff" + line("first", messages=hello),
        "",
        '{"custom_id": "cut',
        "[]",
        line("first"),
        json.dumps({"body": {}}),
        line("elsewhere", "/v1/embeddings"),
        json.dumps({"custom_id": "no body"}),
        line("streamed", messages=hello, stream=True),
        line("hot", messages=hello, temperature=9),
        line("other model", messages=hello, model="gpt-4"),
        "  ",
        line("last"),
    ]
    batch = ended(sdk, submit(sdk, "\r\n".join(lines).encode()))
    assert (batch.status, batch.request_counts.to_dict()) == ("completed", {"total": 11, "completed": 2, "failed": 9})
    assert custom_ids(sdk, batch.output_file_id) == ["first", "last"]
    errors = results(sdk, batch.error_file_id)
    assert [(each["error"]["line"], each["custom_id"], each["error"]["param"]) for each in errors[:7]] == [
        (3, None, None),
        (4, None, None),
        (5, "first", "custom_id"),
        (6, None, "custom_id"),
        (7, "elsewhere", "url"),
        (8, "no body", "body"),
        (9, "streamed", "stream"),
    ]
    assert errors[0]["error"]["message"].startswith("The line is not a valid JSON object")
    replies = [each["response"] for each in errors[7:]]
    assert [(each["status_code"], each["body"]["error"]["param"]) for each in replies] == [
        (400, "temperature"),
        (404, "model"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\n \n", "no request"), (b"{}\n" * 50_001, "more than 50000")], ids=["empty", "too long"]
)
def test_a_file_that_can_not_be_a_batch(sdk, content, cause):
    batch = ended(sdk, submit(sdk, content))
    assert (batch.status, batch.error_file_id) == ("failed", None) and cause in batch.errors.data[0].message


def test_cancelling_keeps_results_and_reports_every_other_line(site, sdk, engine):
    engine.say(answer("Hello."), ENDLESS)
    created = submit(sdk, numbered(60))
    wait_for(lambda: engine.open_replies == 48)
    # The batch still has its input after this.
    sdk.files.delete(created.input_file_id)
    assert site.second.sdk.batches.cancel(created.id).status == "cancelling"
    batch = ended(sdk, created)
    assert (batch.status, batch.request_counts.completed, len(engine.requests)) == ("cancelled", 1, 49)
    assert custom_ids(sdk, batch.output_file_id, batch.error_file_id) == ids_of(60)
    assert {each["error"]["code"] for each in results(sdk, batch.error_file_id)} == {"batch_cancelled"}
    wait_for(lambda: engine.open_replies == 0)


def test_a_batch_expires(site, sdk, engine):
    engine.say(ENDLESS)
    created = submit(sdk, numbered(2))
    wait_for(lambda: engine.open_replies == 2)
    overdue = json.dumps(sdk.batches.retrieve(created.id).to_dict() | {"expires_at": 1}).encode()
    site.execute(tables.batches.update().where(tables.batches.c.id == created.id).values(body=overdue))
    batch = ended(sdk, created)
    assert batch.status == "expired" and batch.expired_at
    assert [each["error"]["code"] for each in results(sdk, batch.error_file_id)] == ["batch_expired"] * 2


def test_files(site, sdk):
    content = bytes(range(256)) * 10_000
    file = upload(sdk, content, expires_after={"anchor": "created_at", "seconds": 7200})
    FileObject.model_validate(file.to_dict(), strict=True)
    assert (file.bytes, file.filename, file.expires_at - file.created_at) == (len(content), "in.jsonl", 7200)
    assert site.second.sdk.files.retrieve(file.id) == file
    assert site.second.sdk.files.content(file.id).content == content
    assert sdk.files.delete(file.id).deleted
    assert not site.execute(tables.file_parts.select().where(tables.file_parts.c.file_id == file.id))
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(file.id)


def test_lists_are_paged(sdk):
    batches = [ended(sdk, submit(sdk, b"")) for _ in range(3)]
    assert [each.id for each in sdk.batches.list(limit=2)][:3] == [each.id for each in reversed(batches)]
    inputs = [each.id for each in sdk.files.list(limit=2, order="asc", purpose="batch")]
    assert inputs[-3:] == [each.input_file_id for each in batches]
    for file in sdk.files.list(limit=2):
        sdk.files.delete(file.id)
    assert not sdk.files.list().data


def test_another_key_sees_nothing(site, sdk):
    batch = ended(sdk, submit(sdk, numbered(1)))
    file = f"/files/{batch.output_file_id}"
    reads = [("GET", path) for path in (file, f"{file}/content", f"/batches/{batch.id}", "/files/%00")]
    for method, path in [*reads, ("DELETE", file), ("POST", f"/batches/{batch.id}/cancel")]:
        assert as_other(site.first, method, path).status_code == 404
    request = {"input_file_id": batch.input_file_id, "endpoint": CHAT, "completion_window": "24h"}
    assert as_other(site.first, "POST", "/batches", **request).status_code == 404
    assert [as_other(site.first, "GET", path).json()["data"] for path in ("/files", "/batches")] == [[], []]


def test_what_has_expired_is_hidden_and_then_purged(site, sdk):
    batch = ended(sdk, submit(sdk, numbered(1)))
    for table in (tables.batches, tables.files):
        site.execute(table.update().values(expires_at=time.time()))
    assert not sdk.batches.list().data and not sdk.files.list().data
    with pytest.raises(openai.NotFoundError):
        sdk.files.content(batch.output_file_id)
    site.with_store(lambda store: store.purge())
    assert [site.count(table) for table in (tables.batches, tables.files, tables.file_parts)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"data": {"purpose": "fine-tune"}, "files": {"file": b"{}"}}, "purpose"),
        ({"data": {"purpose": "batch"}, "files": {"file": "{}".encode("utf-16")}}, "file"),
        ({"data": {"purpose": "batch", "expires_after[seconds]": "1"}, "files": {"file": b""}}, "expires_after.anchor"),
        ({"json": {"purpose": "batch"}}, "file"),
        ({"content": b"broken", "headers": {"content-type": "multipart/form-data; boundary=x"}}, None),
    ],
)
def test_a_bad_upload_is_refused(gateway, fields, param):
    reply = gateway.http.post("/v1/files", **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


def test_an_upload_without_a_length_is_cut_off_at_the_limit(gateway):
    def form():
        yield b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
        yield from [bytes(2**20)] * (bounds.FILE_BYTES // 2**20 + 1)

    reply = gateway.http.post("/v1/files", content=form(), headers={"content-type": "multipart/form-data; boundary=x"})
    assert (reply.status_code, reply.json()["error"]["message"]) == (413, "The file is larger than 200 MiB.")
