description: Can the agent show the correct use of an API or a component?
prompt: |
  Write requests from a developer who wants a working example of one of the APIs or components in the context.
  Each describes a concrete goal and leaves the agent to find the fields and options. Mix first uses with ones
  that need a less common option, and cover every API before you return to one.
annotations:
  expected_files: {type: array, items: {type: string}, description: Paths from the context of the documents that describe the API.}
  expected_api: {type: string}
  expected_example_type: {type: string, enum: [yaml, code, json, command]}
  expected_fields: {type: array, items: {type: string}, description: Fields or arguments that the example must set.}
  api_type: {type: string}
  use_case: {type: string}
