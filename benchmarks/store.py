"""The store under load and in trouble: many background streams, locks, resent histories, large items and batches."""

import asyncio
import base64
import contextlib
import random
import statistics
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import msgspec
import sqlalchemy

from benchmarks import footprint
from benchmarks.inputs import turns
from benchmarks.inputs.texts import Texts
from benchmarks.rig import site
from benchmarks.rig.dialects import PATHS, request
from benchmarks.rig.processes import Failure
from benchmarks.rig.runs import recorded
from gateway.core import bounds
from harness.postgres import Postgres
from harness.stores import SECRET, Site

_MB = 2**20
_PACE = 0.1


@contextlib.contextmanager
def _new_store(database):
    with Postgres() if database == "postgresql" else tempfile.TemporaryDirectory() as place:
        yield Site(None, place.new_database() if database == "postgresql" else Path(place, "store.sqlite"))


@contextlib.asynccontextmanager
async def _replica(options, store):
    async with site.gateway(
        options.command, site.Setup(flags=("--store", store.location, "--secret", SECRET))
    ) as client:
        client.say(turns.answer("Done."))
        await client.send(_stored("Hello"))
        yield client


def _stored(messages, stream=False, **fields):
    return request("responses", messages, stream=stream, store=True, **fields)


def _streams(count, **fields):
    return [_stored(f"Tell me story number {number}.", stream=True, **fields) for number in range(count)]


async def background_cost(options, store):
    """Streams of 100 tokens at 10 a second: ordinary ones, background ones, and those that another replica follows."""
    count, turn = options.times(300), turns.story(100)
    async with _replica(options, store) as client, _replica(options, store) as other:
        client.say(turn, pace=_PACE)
        ordinary = await client.measure(_streams(count), at_once=count)
        background = await client.measure(_streams(count, background=True), at_once=count)

        async def follow(made):
            async with other.http.get(f"{other.url}/v1/responses/{made}?stream=true") as response:
                if b"response.completed" not in await response.read():
                    raise Failure("a followed stream did not complete")

        async def start_and_follow(each):
            async with client.http.post(client.url + PATHS["responses"], data=each.body) as response:
                made = next(
                    part for part in (await response.content.readuntil(b"\n\n")).split(b'"') if b"resp_" in part
                )
            await follow(made.decode())

        async with other.timed() as followed:
            await asyncio.gather(*map(start_and_follow, _streams(count, background=True)))
    yield f"CPU of each of {count} ordinary stored streams", "ms", ordinary.cpu / count * 1e3
    yield "The same in the background", "times that", background.cpu / ordinary.cpu
    yield "Following them on another replica", "times that", followed.cpu / ordinary.cpu


async def background_limit(options, store):
    """Another user writes to the store while as many background streams are open as one worker allows."""
    count, turn = options.times(bounds.BACKGROUND_RESPONSES), turns.story(150)
    async with _replica(options, store) as client:
        client.say(turn, pace=_PACE)
        (before,) = await client.engine_counts("requests")
        streams = asyncio.create_task(client.measure(_streams(count, background=True), at_once=count))
        while not streams.done() and (await client.engine_counts("requests"))[0] < before + count:
            await asyncio.sleep(0.1)
        waits = []
        for _ in range(20):
            started = time.perf_counter()
            async with client.http.post(f"{client.url}/v1/conversations", json={}, raise_for_status=True):
                waits.append(time.perf_counter() - started)
            await asyncio.sleep(0.2)
        sample = await streams
    yield f"CPU while {count:,} background streams run", "cores", sample.cpu / sample.wall
    yield "Median of another user's 20 writes meanwhile", "ms", statistics.median(waits) * 1e3
    yield "The longest of them", "ms", max(waits) * 1e3


async def slow_store(options, store):
    """A Chat client that drops its reasoning runs tool loops for 6 s. The store stands still for the first 2.5."""
    tools, loops = turns.tools(1), []

    async def loop():
        history = [{"role": "user", "content": "Go"}]
        message = (await client.send(request("chat", history, stream=False, tools=tools))).events()[0]["choices"][0]
        (call,) = message["message"]["tool_calls"]
        history += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": ""},
        ]
        return client.check(await client.send(request("chat", history, stream=False, tools=tools)))["prompt_tokens"]

    async def start_loops(seconds):
        for _ in range(int(seconds * 10)):
            loops.append(asyncio.create_task(loop()))
            await asyncio.sleep(0.1)

    async with _replica(options, store) as client:
        client.say(turns.call())
        with_reasoning = await loop()
        with store.locked("ACCESS EXCLUSIVE"):
            await start_loops(2.5)
        await start_loops(0.5 if options.quick else 3.5)
        lost = sum(tokens < with_reasoning for tokens in await asyncio.gather(*loops))
    yield f"Of {len(loops)} tool loops around a stall of 2.5 s, those that lost their reasoning", "loops", lost


async def locked_store(options, store):
    async def refusal():
        started = time.perf_counter()
        async with client.http.post(client.url + PATHS["responses"], data=_stored("Hello").body) as response:
            if response.status != 503:
                raise Failure(f"HTTP {response.status} from a locked store")
        return time.perf_counter() - started

    async with _replica(options, store) as client:
        (before,) = await client.engine_counts("requests")
        with store.locked():
            await asyncio.sleep(0.5)
            waits = await asyncio.gather(*(refusal() for _ in range(8)))
        (after,) = await client.engine_counts("requests")
    yield "Slowest 503 of eight requests to a locked store", "s", max(waits)
    yield "Replies generated for them", "replies", after - before


async def resent_history(options, store):
    texts = Texts()
    results = [texts.english(1100) for _ in range(options.times(100))]
    async with _replica(options, store) as client:
        before = _size(store)
        requests = [_stored(turns.history("one", results[: turn + 1])) for turn in range(len(results))]
        sample = await client.measure(requests)
        stored = _size(store) - before
    yield (
        f"Stored for {len(results)} turns that resend a history of up to {len(requests[-1].body) / _MB:.1f} MB",
        "MB",
        stored,
    )
    yield "CPU of each turn", "ms", sample.cpu / len(requests) * 1e3


async def large_items(options, store):
    image = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(7_500_000)).decode()
    large = _stored([{"role": "user", "content": [{"type": "input_image", "image_url": image}]}])
    count = options.times(30)
    async with _replica(options, store) as client:
        before, memory = _size(store), client.process.rss()
        await client.measure([large] * count, at_once=4)
        await asyncio.sleep(0 if options.quick else 6)
        stored, memory = _size(store) - before, client.process.rss() - memory
        client.say(turns.story(400), pace=0.005)
        stream = asyncio.create_task(client.send(request("chat", "Go on.")))
        await asyncio.sleep(0.2)
        client.say(turns.answer("Done."))
        made = (await client.send(large)).response_id()
        await client.send(_stored("More", previous_response_id=made))
        arrivals = [at for at, _ in (await stream).pieces]
    yield f"Stored for {count} requests with one image of 10 MB", "MB", stored
    yield "Memory that the worker keeps 6 s after them", "MB", memory / _MB
    yield (
        "Longest gap in a stream while one is stored and loaded",
        "ms",
        max(b - a for a, b in pairwise(arrivals)) * 1e3,
    )


async def largest_batch(options, store):
    """A batch at both limits is uploaded, run and downloaded, while another client keeps asking for `/health`."""
    count, waits = options.times(options.times(bounds.BATCH_LINES)), []
    text = Texts().english(2000)[: bounds.FILE_BYTES // bounds.BATCH_LINES - 300]

    async def call(method, path, **content):
        async with client.http.request(method, client.url + path, raise_for_status=True, **content) as response:
            return await response.json()

    async def probe():
        while True:
            started = time.perf_counter()
            await call("GET", "/health")
            waits.append(time.perf_counter() - started)
            await asyncio.sleep(0.05)

    with tempfile.TemporaryFile() as file:
        for number in range(count):
            body = {"messages": [{"role": "user", "content": f"{number} {text}"}]}
            file.write(msgspec.json.encode({"custom_id": str(number), "body": body}) + b"\n")
        size, _ = file.tell(), file.seek(0)
        async with _replica(options, store) as client:
            memory, probing = client.process.reset_peak_rss(), asyncio.create_task(probe())
            async with client.timed() as sample:
                uploaded = await call("POST", "/v1/files", data={"purpose": "batch", "file": file})
                wanted = {"input_file_id": uploaded["id"], "endpoint": PATHS["chat"], "completion_window": "24h"}
                batch = await call("POST", "/v1/batches", json=wanted)
                while batch["status"] in ("validating", "in_progress"):
                    await asyncio.sleep(0.5)
                    batch = await call("GET", f"/v1/batches/{batch['id']}")
                async with client.http.get(f"{client.url}/v1/files/{batch['output_file_id']}/content") as response:
                    reported = [int(msgspec.json.decode(line)["custom_id"]) async for line in response.content]
            probing.cancel()
            memory = client.process.peak_rss() - memory
    if sorted(reported) != list(range(count)):
        raise Failure("the batch did not answer each line once")
    yield f"CPU of each line of a batch of {count:,} lines and {size / _MB:.0f} MB", "ms", sample.cpu / count * 1e3
    yield "Growth of the worker's memory at its peak", "MB", memory / _MB
    yield "Longest wait of another client meanwhile", "ms", max(waits) * 1e3
    yield "Its wait at the 99th percentile", "ms", sorted(waits)[len(waits) * 99 // 100] * 1e3


def _size(store):
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    ((size,),) = store.execute(
        sqlalchemy.text(pages if store.is_sqlite else "SELECT pg_database_size(current_database())")
    )
    return size / _MB


async def _figures(workload, database, options):
    with _new_store(database) as store:
        return [(f"{what} ({database})", unit, value) async for what, unit, value in workload(options, store)]


WORKLOADS = {
    f"{workload.__name__}:{database}": partial(_figures, workload, database)
    for workload in (
        background_cost,
        background_limit,
        slow_store,
        locked_store,
        resent_history,
        large_items,
        largest_batch,
    )
    for database in ("sqlite", "postgresql")
}
markdown = footprint.markdown


async def run(names, options):
    rows = []
    for name in names:
        with recorded(rows, workload=name) as row:
            figures = await WORKLOADS[name](options)
            row["figures"] = [
                {"what": what, "unit": unit, "median": value, "worst": value, "runs": [value]}
                for what, unit, value in figures
            ]
    return rows
