"""The incident schema, anomaly detection, and the digest and tools through which a model reads telemetry."""
