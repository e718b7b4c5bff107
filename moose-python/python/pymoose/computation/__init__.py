"""The value types and helpers that programs import from `pymoose.computation`."""
