"""The Prometheus metrics. No label takes a value that a client chooses."""

import time
from collections.abc import Awaitable, Callable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Sample
from prometheus_client.registry import Collector

from chatshim.logs.writer import LOG_WRITER
from chatshim.routing.catalog import Catalog
from chatshim.server.monitoring.record import RequestRecord

_BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

Samples = dict[tuple[str, str, tuple[tuple[str, str], ...]], float]
"""The value of each sample, by its metric's name, its own name and its labels."""


class Metrics:
    def __init__(self, catalog: Catalog) -> None:
        self.sum_over_workers: Callable[[], Awaitable[Samples]] | None = None
        """Where there are several workers, this returns the sum of their `samples`."""
        self._catalog = catalog
        registry = self._registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            return cache(Counter(f"chatshim_{name}", meaning, labels, registry=registry).labels)

        def histogram(name: str, meaning: str, *labels: str) -> Callable[..., Histogram]:
            metric = Histogram(
                f"chatshim_{name}", meaning, labels, registry=registry, buckets=_BUCKET_SECONDS
            )
            return cache(metric.labels)

        self._requests = counter("requests", "Requests that have ended.", "route", "model", "status", "key")
        self._tokens = counter("tokens", "Tokens, as in the replies' usage.", "model", "kind", "key")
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

    def record(self, request: RequestRecord, status: int) -> None:
        model = request.model.public_name if request.model else ""
        key = request.key_name or ""
        # A stream that fails has already sent status 200, but counts under its error's status.
        self._requests(request.route, model, request.error.status if request.error else status, key).inc()
        self._duration(request.route, model).observe(time.monotonic() - request.started)
        if request.first_token:
            self._first_token(model).observe(request.first_token - request.started)
        if usage := request.usage:
            self._tokens(model, "prompt", key).inc(usage.prompt)
            self._tokens(model, "completion", key).inc(usage.completion)
            if usage.cached:
                self._tokens(model, "cached", key).inc(usage.cached)
        for rule in request.rules:
            self._rules(model, rule).inc()
        for change in request.changes:
            if change.rule in ("json-retry", "failover"):
                self._retries(model, change.rule).inc()

    def samples(self) -> Samples:
        """Returns what this worker has counted, without creation times, which cannot be summed."""
        return {
            (metric.name, sample.name, tuple(sample.labels.items())): sample.value
            for metric in self._counted()
            for sample in metric.samples
            if not sample.name.endswith("_created")
        }

    async def exposition(self) -> bytes:
        """Returns the body of `/chatshim/metrics`."""
        metrics = {metric.name: metric for metric in self._counted()}
        if self.sum_over_workers:
            for metric in metrics.values():
                metric.samples = []
            for (metric_name, name, labels), value in (await self.sum_over_workers()).items():
                metrics[metric_name].samples.append(Sample(name, dict(labels), value))
        return generate_latest(_Snapshot(self._upstream_up(), *metrics.values()))

    def _counted(self) -> Iterator[Metric]:
        meaning = "Log lines that standard error did not take."
        yield CounterMetricFamily("chatshim_log_lines_dropped", meaning, LOG_WRITER.dropped)
        yield from self._registry.collect()

    def _upstream_up(self) -> Metric:
        meaning = "1 if a replica can take requests."
        gauge = GaugeMetricFamily("chatshim_upstream_up", meaning, labels=["model", "upstream"])
        states = {
            (model.public_name, replica.upstream.label): not model.fault_of(replica)
            for model in self._catalog.models
            for replica in model.replicas
        }
        for labels, is_up in states.items():
            gauge.add_metric(labels, is_up)
        return gauge


class _Snapshot(Collector):
    def __init__(self, *metrics: Metric) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        yield from self._metrics
