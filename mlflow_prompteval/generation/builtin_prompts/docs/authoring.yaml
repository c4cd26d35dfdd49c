description: Does the agent follow the documented template when it writes something new?
prompt: |
  Write requests for a new piece of work for which the project documents a template or a convention: a design
  proposal, a test, a configuration file, a page. Draw the kinds from the areas in the context. Say what the
  piece is about, with enough facts to write it, and leave its form unsaid, since finding that is the test.
annotations:
  expected_files: {type: array, items: {type: string}, description: Paths from the context of the templates or guides to follow.}
  expected_structure: {type: array, items: {type: string}, description: The parts that the piece must have.}
  expected_patterns: {type: array, items: {type: string}, description: The conventions that it must follow.}
  content_type: {type: string}
  complexity: {type: string, enum: [low, medium, high]}
