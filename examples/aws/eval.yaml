# There are no cases yet:
#   prompteval dataset build --count 30
#   prompteval run
name: aws
prompts:
  bare: prompts/bare.md
  better: prompts/better.yaml
dataset:
  path: cases.jsonl
  schema:
    type: object
    required: [task, format, criteria]
    properties:
      task:
        type: string
        description: >-
          A small AWS task that one Python function, one JSON document or one regular expression solves.
          It says which of the three it wants.
      format:
        enum: [python, json, regex]
      criteria:
        type: string
        description: What a right solution must do, in a sentence or two. It is not the solution.
    # These show the generator what is wanted, which a small local model needs. They are not cases.
    examples:
      - task: Write a Python function that returns the region in an ARN.
        format: python
        criteria: It splits the ARN at colons and returns the fourth part.
      - task: Write a JSON policy that lets one account send messages to an SQS queue.
        format: json
        criteria: It allows only sqs:SendMessage, on that queue, to that account.
      - task: Write a regular expression that matches the ID of an EBS volume.
        format: regex
        criteria: It matches vol- and 8 or 17 hexadecimal digits, and nothing else.
generation:
  context: >-
    Draw on many AWS services, such as S3, IAM, Lambda, EC2, DynamoDB and CloudWatch, and ask for the three
    formats about equally often. No task needs more than 30 lines.
graders:
  - {type: syntax, language: "{{ format }}"}
  # The judge is also given each case's own `criteria`.
  - {type: rubric, name: quality, criteria: The solution is correct and does all that the task asks.}
