"""The one place that opens a runtime."""
