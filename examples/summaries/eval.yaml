# Does asking for a length, and for the outcome first, give better summaries?
# Without an API key, set both models to local:HuggingFaceTB/SmolLM2-360M-Instruct.
# That shows the whole path at work, but so small a model is no judge of quality.
name: summaries
prompts:
  v1: prompts/v1.md
  v2: prompts/v2.md
models:
  target: claude-haiku-5-5
  judge: claude-haiku-5-5
dataset: cases.yaml
graders:
  - {type: length, name: sentences, max_sentences: "{{ max_sentences }}"}
  - {type: length, name: words, min_words: 5, max_words: 60}
  - type: rubric
    name: faithful
    inputs: [text]
    criteria:
      - Everything in the summary is stated in the text.
      - A busy reader learns the outcome without opening the text.
