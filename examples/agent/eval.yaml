name: cancellations
models:
  target: [python:app.py:respond, python:app.py:respond_with_short_history]  # The first is the baseline.
dataset: cases.yaml
conversation:
  turns: user_turns
graders:
  - {type: trajectory, tools: [cancel_order]}  # Lookups change nothing, so any number of them is fine.
