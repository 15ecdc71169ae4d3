import asyncio

import prometheus_client

from gateway.telemetry.registry import Registry


def test_workers_add_up_and_a_dead_ones_counts_stay(tmp_path):
    def worker(*seconds):
        registry = Registry("x_", str(tmp_path))
        counter, histogram = registry.counter("all", "", "kind"), registry.histogram("seconds", "", (1, 2))
        for each in seconds:
            counter.add(('a "kind"',))
            histogram.observe((), each)
        return registry

    async def publish_and_die():
        worker(1, 5).publish_soon()
        while not list(tmp_path.glob("*.counts")):
            await asyncio.sleep(0.02)

    asyncio.run(publish_and_die())
    scraped = worker(1.5)
    for _ in range(2):
        assert [
            line for line in prometheus_client.generate_latest(scraped).decode().splitlines() if line[0] != "#"
        ] == [
            'x_all_total{kind="a \\"kind\\""} 3.0',
            'x_seconds_bucket{le="1.0"} 1.0',
            'x_seconds_bucket{le="2.0"} 2.0',
            'x_seconds_bucket{le="+Inf"} 3.0',
            "x_seconds_count 3.0",
            "x_seconds_sum 7.5",
        ]
