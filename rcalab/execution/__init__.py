"""Running batches of runs: reuse, resumption, retries, replay and concurrency."""
