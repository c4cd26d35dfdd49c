description: Inputs at the limits of what the prompt was written for.
prompt: |
  Write inputs that real users could send and that the prompt's author probably did not picture: very short or
  very long, in another language, badly spelt, full of markup or quotation marks, with a value at or just past
  a limit, with a needed fact left out, or slightly outside the task. Give each case one such feature, and a
  different one from the other cases.
