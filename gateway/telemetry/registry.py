"""Counters and histograms that add up over all workers.

prometheus_client writes them out. Its own counters can't serve here: whether they are shared is fixed when the library
is imported, which is before the number of workers is known.
"""

import asyncio
import bisect
import itertools
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

Labels = tuple[str, ...]
# A counter has one number for each set of labels. A histogram has one for each bucket, and then the sum.
Series = dict[Labels, list[float]]

_PUBLISH_SECONDS = 0.5
_decode = msgspec.msgpack.Decoder(dict[str, Series]).decode


class Counter:
    """Counts something that only grows, for each set of labels."""

    def __init__(self, name: str, text: str, labels: Labels) -> None:
        self.name, self._text, self._labels = name, text, labels
        self.series: Series = defaultdict(lambda: [0])

    def add(self, labels: Labels, amount: float = 1) -> None:
        self.series[labels][0] += amount

    def family(self, series: Series) -> Metric:
        family = CounterMetricFamily(self.name, self._text, labels=self._labels)
        for labels, (value,) in series.items():
            family.add_metric(labels, value)
        return family


class Histogram:
    """Counts durations by the bucket that they fall in, for each set of labels."""

    def __init__(self, name: str, text: str, labels: Labels, bounds: Sequence[float]) -> None:
        self.name, self._text, self._labels, self._bounds = name, text, labels, bounds
        self.series: Series = defaultdict(lambda: [0] * (len(bounds) + 2))

    def observe(self, labels: Labels, value: float) -> None:
        numbers = self.series[labels]
        numbers[bisect.bisect_left(self._bounds, value)] += 1
        numbers[-1] += value

    def family(self, series: Series) -> Metric:
        family = HistogramMetricFamily(self.name, self._text, labels=self._labels)
        bounds = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        for labels, (*counts, total) in series.items():
            family.add_metric(labels, list(zip(bounds, itertools.accumulate(counts), strict=True)), total)
        return family


class Registry(Collector):
    """Holds one worker's counts. With several workers, each publishes its own as a file in `shared_folder`."""

    def __init__(self, prefix: str, shared_folder: str | None) -> None:
        self._prefix = prefix
        self._folder = Path(shared_folder) if shared_folder else None
        self._metrics: list[Counter | Histogram] = []
        self._file: Path | None = None
        self._is_due = False

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        self._metrics.append(counter := Counter(self._prefix + name, text, labels))
        return counter

    def histogram(self, name: str, text: str, bounds: Sequence[float], *labels: str) -> Histogram:
        self._metrics.append(histogram := Histogram(self._prefix + name, text, labels, bounds))
        return histogram

    def publish_soon(self) -> None:
        """Call it after a change, on the event loop."""
        if self._folder and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_PUBLISH_SECONDS, self._publish, self._folder)

    def collect(self) -> Iterator[Metric]:
        workers = [self._snapshot()]
        if self._folder:
            # Publishing first keeps the next scrape from seeing less, whichever worker answers it.
            self._publish(self._folder)
            workers += [_decode(file.read_bytes()) for file in self._folder.glob("*.counts") if file != self._file]
        for metric in self._metrics:
            total: Series = {}
            for labels, numbers in itertools.chain.from_iterable(worker[metric.name].items() for worker in workers):
                total[labels] = list(map(sum, zip(total[labels], numbers, strict=True))) if labels in total else numbers
            yield metric.family(total)

    def _snapshot(self) -> dict[str, Series]:
        return {metric.name: metric.series for metric in self._metrics}

    def _publish(self, folder: Path) -> None:
        self._is_due = False
        # A dead worker's file stays, so that no count ever falls.
        self._file = self._file or folder / f"{os.urandom(8).hex()}.counts"
        draft = self._file.with_suffix(".draft")
        try:
            draft.write_bytes(msgspec.msgpack.encode(self._snapshot()))
            draft.replace(self._file)
        except OSError as error:
            log.warning("The other workers can't see this one's metrics: %s", error)
