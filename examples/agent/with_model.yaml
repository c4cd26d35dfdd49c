name: cancellations-with-model
prompts:
  v1: prompt.yaml
dataset: cases.yaml
tools:
  functions: python:tools.py
conversation:
  turns: user_turns
graders:
  - {type: trajectory, tools: [cancel_order]}
