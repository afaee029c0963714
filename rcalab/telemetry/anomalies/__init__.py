"""Anomaly detectors for metrics, logs and spans. `analysis.analyze_incident` runs all of them."""
