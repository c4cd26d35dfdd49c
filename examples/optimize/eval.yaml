# `prompteval optimize examples/optimize` needs no key: plain functions stand in for both models.
name: optimize-example
prompt: prompt.md
dataset: cases.csv
models:
  target: python:stand_ins.py:route_ticket
  judge: python:stand_ins.py:propose_instruction
