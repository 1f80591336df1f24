# The light head: the default design, with no backbone. This model's tokenizer only counts tokens.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
layers: [0]
head:
  kind: chat
training:
  epochs: 6
  learning_rate: 6.0e-3
  beta2: 0.99
  weight_decay: 0.5
  select_by: last  # So that validation only calibrates and reports.
  target_recall: 0.9  # Of the scores alone. Guards keep some more.
