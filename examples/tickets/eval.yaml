name: tickets
prompts:
  v1: prompts/v1.yaml
  v2: prompts/v2.yaml
models:
  target: local:HuggingFaceTB/SmolLM2-360M-Instruct
dataset: cases.csv
graders:
  - exact  # A program routes the ticket by this answer, so it must be the label alone.
