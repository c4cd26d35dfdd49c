description: Inputs that can be read in more than one way.
prompt: |
  Write inputs with two plausible readings that call for different responses: a word with two senses, a
  pronoun that could point either way, sarcasm, or a request on the border between two categories. Keep them
  natural: the writer did not notice the second reading. Where careful readers would still disagree on the
  right answer, propose none.
