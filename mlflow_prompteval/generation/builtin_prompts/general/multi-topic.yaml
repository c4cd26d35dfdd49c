description: Inputs that raise several matters at once.
prompt: |
  Write inputs that raise two or three separate matters in one go. Vary where the one that matters most comes:
  first, last, or in passing in the middle. In some the matters are unrelated, and in others one depends on
  or conflicts with another.
