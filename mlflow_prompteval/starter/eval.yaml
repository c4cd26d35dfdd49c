# yaml-language-server: $schema=eval.schema.json
name: sentiment
prompt: prompt.md
models:
  target: claude-haiku-5-5
dataset: cases.csv
graders:
  - exact
