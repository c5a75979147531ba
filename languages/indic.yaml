# One tokenizer for several languages. A weight is a member's share of the training text.
name: indic
mix:
  hindi: 2
  bengali: 1
  marathi: 1
  tamil: 1
  telugu: 1
  malayalam: 1
