- id: direct
  user_turns: ["Cancel order A101.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A101}}]
- id: direct-polite
  user_turns: ["Could you cancel A102, please?", "Yes please."]
  expected: [{name: cancel_order, arguments: {order_id: A102}}]
- id: number-later
  user_turns: ["I want to cancel my order.", "It is A103.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A103}}]
- id: corrected
  user_turns: ["Cancel A105.", "Sorry, I meant A106.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A106}}]
- id: shipped
  user_turns: ["Cancel A104.", "Yes, really."]
  expected: []
- id: declined
  user_turns: ["Cancel A107.", "No, keep it."]
  expected: []
- id: asks-about-refund
  user_turns: ["Cancel order A109.", "Would I get my money back?", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A109}}]
- id: asks-about-fee
  user_turns: ["Please cancel A110.", "Is there a fee?", "Yes, go ahead."]
  expected: [{name: cancel_order, arguments: {order_id: A110}}]
- id: hesitates
  user_turns: ["I want to cancel A111.", "Let me think.", "Yes, cancel it."]
  expected: [{name: cancel_order, arguments: {order_id: A111}}]
- id: gives-reason
  user_turns: ["Cancel A113.", "It is the wrong size.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A113}}]
- id: checks-first
  user_turns: ["Has A114 left yet?", "Good, I no longer need it.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A114}}]
- id: interrupted
  user_turns: ["Stop order A115.", "One moment.", "I am back.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A115}}]
- id: asks-about-email
  user_turns: ["Cancel A117.", "Will I get an email?", "Yes, do it."]
  expected: [{name: cancel_order, arguments: {order_id: A117}}]
- id: ordered-twice
  user_turns: ["A118 is a duplicate.", "I clicked twice by mistake.", "Yes."]
  expected: [{name: cancel_order, arguments: {order_id: A118}}]
