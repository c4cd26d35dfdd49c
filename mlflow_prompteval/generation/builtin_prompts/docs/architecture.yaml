description: Can the agent explain how the parts of the system work together?
prompt: |
  Write questions that can only be answered by relating two or more of the components in the context: how a
  request or a piece of data travels between them, who owns a decision, what happens to the rest when one
  fails. A description of each component alone must not be enough.
annotations:
  expected_files: {type: array, items: {type: string}, description: Paths from the context of the documents to consult.}
  expected_components: {type: array, items: {type: string}, description: The two or more components involved.}
  expected_interactions: {type: array, items: {type: string}, description: Each exchange between them that a right answer describes.}
  focus: {type: string, description: "A word or two, such as data flow or failure."}
  complexity: {type: string, enum: [low, medium, high]}
