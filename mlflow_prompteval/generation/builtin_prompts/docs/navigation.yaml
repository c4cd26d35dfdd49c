description: Can the agent find the document that answers a question?
prompt: |
  Write questions that a newcomer to this project would ask, each answered by one or two particular documents.
  Draw them from the areas and topics in the context, and spread them over all the areas. Ask in the words of
  someone who has not read the documents: never name the file or echo its title. Make some easy to place, and
  some that take a link or two to reach.
annotations:
  expected_files: {type: array, items: {type: string}, description: Paths from the context of the documents that hold the answer.}
  expected_mentions: {type: array, items: {type: string}, description: Two to five terms that a right answer would use.}
  topic: {type: string}
  difficulty: {type: string, enum: [easy, medium, hard]}
