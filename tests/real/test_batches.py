"""A batch, the gateway and a real engine."""

from tests.jobs.batch_files import custom_ids, ended, ids_of, numbered, submit


def test_a_batch_runs_beside_an_interactive_request(scripted):
    batch = submit(scripted.sdk, numbered(12))
    assert scripted.chat()["finish_reason"] == "stop"
    batch = ended(scripted.sdk, batch)
    assert custom_ids(scripted.sdk, batch.output_file_id) == ids_of(12) and batch.usage.output_tokens > 12
