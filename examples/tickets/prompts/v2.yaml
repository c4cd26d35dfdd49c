system: |-
  You sort support tickets. Answer with one word.
  billing: charges, invoices, refunds and prices
  bug: the software crashes or misbehaves
  account: signing in, passwords and profiles
  shipping: parcels and deliveries
  other: anything else
messages:
  - {role: user, content: "I was billed for a plan that I cancelled."}
  - {role: assistant, content: billing}
  - {role: user, content: "The button does nothing when I tap it."}
  - {role: assistant, content: bug}
  - {role: user, content: "I cannot log in any more."}
  - {role: assistant, content: account}
  - {role: user, content: "My delivery is four days late."}
  - {role: assistant, content: shipping}
  - {role: user, content: "Do you have an office in Paris?"}
  - {role: assistant, content: other}
  - {role: user, content: "I need a receipt for my payment."}
  - {role: assistant, content: billing}
  - {role: user, content: "When will my package arrive?"}
  - {role: assistant, content: shipping}
  - {role: user, content: "The page shows an error and closes."}
  - {role: assistant, content: bug}
  - {role: user, content: "Please update the name on my profile."}
  - {role: assistant, content: account}
  - {role: user, content: "Have a nice weekend!"}
  - {role: assistant, content: other}
  - {role: user, content: "{{ ticket }}"}
max_tokens: 12
thinking: disabled
