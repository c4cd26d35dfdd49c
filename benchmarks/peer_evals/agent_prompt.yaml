messages:
  - role: user
    content: |-
      Classify this support ticket as billing, bug or other. Reply with the label alone.
      {{ ticket }}
max_tokens: 1024
tools:
  - name: get_payment
    description: Get one payment.
    input_schema: {type: object, properties: {number: {type: integer}}, required: [number]}
