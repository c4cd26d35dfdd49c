prompts: [file://prompt.md]
tests: file://cases.csv
defaultTest:
  assert:
    - {type: equals, value: "{{expected}}"}
