"""What `/metrics` counts, in Prometheus's form."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from feasible_mass.core.records import Json

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_CONFIDENCES = (0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_TAXES = (0.001, 0.01, 0.1, 1, 3, 10, 30)


class Metrics:
    def __init__(self, open_requests: Callable[[], int], passes: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: Json = {"namespace": "feasible_mass", "registry": self.registry}
        Gauge("open_requests", "Running or waiting", **own).set_function(open_requests)
        Gauge("forward_passes", "Since the start", **own).set_function(passes)
        self._requests = Counter("requests", "By status; 499 is a hang-up", ["status"], **own)
        self._answers = Counter("answers", "By who answered", ["model"], **own)
        self._seconds = Histogram("seconds", "To a whole reply", buckets=_SECONDS, **own)
        self._confidence = Histogram("confidence", "Of our reply", buckets=_CONFIDENCES, **own)
        self._tax = Histogram("tax", "Of a reply, in nats", buckets=_TAXES, **own)

    def count(self, status: int) -> None:
        self._requests.labels(status).inc()

    def observe(self, completion: Json, seconds: float) -> None:
        ours = completion["choices"][0]["feasible_mass"]
        self._answers.labels(ours["answered_by"]).inc()
        self._seconds.observe(seconds)
        self._confidence.observe(ours["confidence"])
        if ours["tax"] is not None:
            self._tax.observe(ours["tax"])
