name: help-center
models:
  target: [python:app.py:answer, python:app.py:answer_without_stemming]  # The first is the baseline.
dataset: {path: cases.csv, inputs: question}
graders:
  - {type: retrieval, metric: recall, k: 2}
  - {type: contains, name: fact, values: "{{ fact }}"}
