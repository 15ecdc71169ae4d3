"""`harmony-gateway batch`: runs a file of requests on a gateway, and saves the results."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from gateway.cli.client import DEFAULT_URL, GatewayClient, RequestFailed
from gateway.cli.options import api_key_option

T = TypeVar("T")

_FIRST_POLL_SECONDS, _POLL_SECONDS = 0.05, 1
# How long it waits for a gateway that is restarting.
OUTAGE_SECONDS = 300
_UNFINISHED = ("validating", "in_progress", "finalizing", "cancelling")
_CHAT = "/v1/chat/completions"


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--url", default=DEFAULT_URL, show_default=True, help="Where the gateway runs.")
@api_key_option
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.output.jsonl]")
@click.option("--errors", type=click.Path(dir_okay=False, path_type=Path), help="[default: NAME.errors.jsonl]")
@click.option("--resume", metavar="BATCH_ID", help="Wait for this batch of the file, and submit no new one.")
def command(
    file: Path, url: str, key: str | None, output: Path | None, errors: Path | None, resume: str | None
) -> None:
    """Run a file of requests as a batch, and save the results. Exits with 1 unless every line has succeeded."""
    targets = {
        "output": output or file.with_suffix(".output.jsonl"),
        "error": errors or (output or file).with_suffix(".errors.jsonl"),
    }
    for target in targets.values():
        if target.exists():
            raise click.ClickException(f"{target} exists already. Move it, or give another name with --output.")
        if not target.parent.is_dir():
            raise click.ClickException(f"There is no folder {target.parent}.")
    if targets["output"].resolve() == targets["error"].resolve():
        raise click.ClickException("--output and --errors must be two files.")
    http = GatewayClient(url, key, timeout=300)
    try:
        batch_id = resume or _submit(http, file)
        click.echo(f"The batch is {batch_id}. It goes on without this command; come back with --resume.", err=True)
        batch = _wait(http, batch_id)
        for kind, target in targets.items():
            if file_id := batch[f"{kind}_file_id"]:
                _download(http, file_id, target)
    except OSError as error:
        raise click.ClickException(str(error)) from None
    _report(batch, targets)


def _submit(http: GatewayClient, file: Path) -> str:
    with file.open("rb") as content:
        uploaded = http.json("POST", "/files", data={"purpose": "batch"}, files={"file": content})
    request = {"input_file_id": uploaded["id"], "endpoint": _endpoint_of(file), "completion_window": "24h"}
    return str(http.json("POST", "/batches", json=request)["id"])


def _endpoint_of(file: Path) -> str:
    """Returns the first `url` in the file that a batch can have."""
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                if (url := json.loads(line)["url"]) in (_CHAT, "/v1/responses", "/v1/completions"):
                    return str(url)
    return _CHAT


def _wait(http: GatewayClient, batch_id: str) -> Any:
    def states() -> Iterator[Any]:
        pause = _FIRST_POLL_SECONDS
        while True:
            yield _patiently(lambda: http.json("GET", f"/batches/{batch_id}"))
            time.sleep(pause := min(2 * pause, _POLL_SECONDS))

    polls = states()
    batch = next(each for each in polls if each["status"] != "validating")
    with click.progressbar(length=batch["request_counts"]["total"], show_pos=True, file=sys.stderr) as bar:
        while True:
            bar.update(batch["request_counts"]["completed"] + batch["request_counts"]["failed"] - bar.pos)
            if batch["status"] not in _UNFINISHED:
                return batch
            batch = next(polls)


def _download(http: GatewayClient, file_id: str, target: Path) -> None:
    """A download that breaks off leaves no file that looks whole."""
    draft = target.with_name(f"{target.name}.{file_id}")
    try:
        _patiently(lambda: http.download(f"/files/{file_id}/content", draft))
        draft.rename(target)
    finally:
        draft.unlink(missing_ok=True)


def _patiently(attempt: Callable[[], T]) -> T:
    deadline, has_warned = time.monotonic() + OUTAGE_SECONDS, False
    while True:
        try:
            return attempt()
        except RequestFailed as error:
            if (error.status or 500) < 500 or time.monotonic() > deadline:
                raise
        if not has_warned:
            click.echo(f"\nThe gateway does not answer. Trying again for up to {OUTAGE_SECONDS} s.", err=True)
        has_warned = True
        time.sleep(_POLL_SECONDS)


def _report(batch: Any, targets: dict[str, Path]) -> None:
    counts = batch["request_counts"]
    if counts["completed"]:
        click.echo(f"{counts['completed']} of {counts['total']} succeeded: {targets['output']}")
    if counts["failed"]:
        click.echo(f"{counts['failed']} of {counts['total']} failed: {targets['error']}")
    if batch["status"] != "completed":
        causes = [problem["message"] for problem in (batch["errors"] or {"data": []})["data"]]
        raise click.ClickException(" ".join([f"The batch ended with the status {batch['status']!r}.", *causes]))
    if counts["failed"]:
        raise SystemExit(1)
