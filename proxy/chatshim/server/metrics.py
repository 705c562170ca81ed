"""Prometheus metrics. No label takes a value that a client chooses."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from chatshim.log_writer import LOG_WRITER
from chatshim.routing.catalog import Catalog

if TYPE_CHECKING:
    from chatshim.server.exchange import Exchange

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

Samples = dict[tuple[str, str, tuple[tuple[str, str], ...]], float]
"""The value of each sample, by its metric's name, its own name and its labels."""


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self.sum_over_workers: Callable[[], Awaitable[Samples]] | None = None
        """Where there are several workers, this returns the sum of their `counts`."""
        self._health = _Health(catalog)
        own = self._counted = CollectorRegistry()
        own.register(_DroppedLogLines())

        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            return lru_cache(maxsize=4096)(Counter(f"chatshim_{name}", meaning, labels, registry=own).labels)

        def histogram(name: str, meaning: str, *labels: str) -> Callable[..., Histogram]:
            metric = Histogram(f"chatshim_{name}", meaning, labels, registry=own, buckets=_SECONDS)
            return lru_cache(maxsize=4096)(metric.labels)

        self._requests = counter("requests", "Requests that have ended.", "route", "model", "status")
        self._tokens = counter("tokens", "Tokens, as in the replies' usage.", "model", "kind")
        self._rules = counter("rules", "Requests on which a rule fired.", "model", "rule")
        self._retries = counter(
            "retries", "New attempts, after a failed validation or replica.", "model", "cause"
        )
        self._duration = histogram(
            "request_seconds", "From a request's arrival to its end.", "route", "model"
        )
        self._first_token = histogram(
            "first_token_seconds", "From a stream's request to its first token.", "model"
        )

    def record(self, exchange: "Exchange", status: int) -> None:
        model = exchange.model.public_name if exchange.model else ""
        # A stream that fails has sent status 200, but it counts as what it became.
        self._requests(exchange.route, model, exchange.error.status if exchange.error else status).inc()
        self._duration(exchange.route, model).observe(time.monotonic() - exchange.started)
        if exchange.first_token:
            self._first_token(model).observe(exchange.first_token - exchange.started)
        if usage := exchange.usage:
            self._tokens(model, "prompt").inc(usage.prompt)
            self._tokens(model, "completion").inc(usage.completion)
            if usage.cached:
                self._tokens(model, "cached").inc(usage.cached)
        if exchange.changes:
            for rule in exchange.rules:
                self._rules(model, rule).inc()
            for change in exchange.changes:
                if change.rule in ("json-retry", "failover"):
                    self._retries(model, change.rule).inc()

    def counts(self) -> Samples:
        """Returns what this worker has counted. The times at which series were created cannot be summed."""
        return {
            (metric.name, sample.name, tuple(sample.labels.items())): sample.value
            for metric in self._counted.collect()
            for sample in metric.samples
            if not sample.name.endswith("_created")
        }

    async def exposition(self) -> bytes:
        counted = (
            _Summed(self._counted, await self.sum_over_workers()) if self.sum_over_workers else self._counted
        )
        return generate_latest(self._health) + generate_latest(counted)


class _Summed(Collector):
    """The metrics of a registry, with other samples in place of its own."""

    def __init__(self, registry: CollectorRegistry, samples: Samples) -> None:
        self._registry = registry
        self._samples = samples

    def collect(self) -> Iterator[Metric]:
        metrics = {
            own.name: Metric(own.name, own.documentation, own.type) for own in self._registry.collect()
        }
        for (metric, name, labels), value in self._samples.items():
            metrics[metric].add_sample(name, dict(labels), value)
        yield from metrics.values()


class _DroppedLogLines(Collector):
    def collect(self) -> Iterator[Metric]:
        meaning = "Log lines that standard error did not take."
        yield CounterMetricFamily("chatshim_log_lines_dropped", meaning, LOG_WRITER.dropped)


class _Health(Collector):
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[GaugeMetricFamily]:
        up = GaugeMetricFamily(
            "chatshim_upstream_up", "1 if a replica can take requests.", labels=["model", "upstream"]
        )
        states = {
            (model.public_name, replica.upstream.label): not model.fault_of(replica)
            for model in self._catalog.models
            for replica in model.replicas
        }
        for labels, state in states.items():
            up.add_metric(labels, state)
        yield up
