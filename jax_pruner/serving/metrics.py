"""A server's Prometheus metrics. Labels come from fixed sets, never from a request's text."""

import prometheus_client as prometheus

_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, meaning, labels, "jax_pruner", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, meaning, labels, "jax_pruner", registry=registry)

        self.requests = counter("requests", "Requests answered.", "route", "status")
        self.tokens_saved = counter("tokens_saved", "Tokens removed from outputs.", "route")
        self.outputs = counter("outputs", "Outputs asked for, by where from.", "source")
        self.failures = counter("failures", "Times that text went on whole by mistake.", "cause")
        self.batches = counter("batches", "Batches prefilled.")
        self.tokens_prefilled = counter("tokens_prefilled", "Tokens that the backbone read.")
        self.queue = gauge("queue_length", "Requests whose outputs are being scored, or wait.")
        self.cache_bytes = gauge("cache_bytes", "Bytes in each cache.", "cache")
        self.seconds = prometheus.Histogram(
            "jax_pruner_pruning_seconds",
            "How long pruning held a request up.",
            ["route"],
            registry=registry,
            buckets=_SECONDS,
        )
