"""Packages cases as Harbor tasks. `integrations.harbor` is the verifier that runs inside a task."""
