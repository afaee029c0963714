"""Conversion of tables from users to the incident schema."""
