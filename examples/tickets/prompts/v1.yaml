messages:
  - role: user
    content: |-
      Classify this support ticket as billing, bug, account, shipping or other.

      {{ ticket }}
max_tokens: 12
thinking: disabled
