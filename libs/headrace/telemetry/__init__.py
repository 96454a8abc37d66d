"""Probes, metrics, traces and structured logs. OpenTelemetry is imported only once it is wanted."""
