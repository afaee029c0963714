"""Model settings, prices and provider adapters, and the offline models."""
