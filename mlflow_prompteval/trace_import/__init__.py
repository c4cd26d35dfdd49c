"""Converts production traces to cases: ranks the traces, and extracts their inputs and human feedback."""
