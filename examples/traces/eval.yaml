name: support-routing
prompts:
  live: prompts/live.md
  edited: prompts/edited.md
models:
  target: python:app.py:model
dataset: cases.csv
generation:
  strategy: from-traces
  traces:
    experiment: support-prod
    since: 7d
    redact: patterns  # The default, `all`, also has the judge model point out names, which needs a key.
