"""Reads and writes MLflow data. Importing MLflow takes over a second, so this file imports nothing."""
