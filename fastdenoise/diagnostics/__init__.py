"""Diagnostics: inspect, the report, doctor and the demo."""
