"""Studies: their settings, execution, scoring, storage, pre-registration and verification."""
