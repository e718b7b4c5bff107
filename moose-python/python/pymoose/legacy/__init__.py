"""All that serves only the API of Moose 0.2.2. `paths` keeps it importable where it was."""
