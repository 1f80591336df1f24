# The default head. Apart from the last two, these settings also apply when no config is given.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
layers: [17]
precision: int8
window:
  rule: pinned
  max_tokens: 2048
  task_tokens: 256
  call_tokens: 128
  overlap_tokens: 128
head:
  kind: line
training:
  loss: pooled_bce
  epochs: 6
  outputs_per_step: 16
  learning_rate: 2.0e-3
  final_learning_rate: 1.0e-4
  warmup: 0.05
  weight_decay: 0.1
  clip_norm: 1.0
  dropout: 0.1
  select_by: last  # So that validation only calibrates and reports.
  # Of the scores alone. Guards, and gaps too short for a marker, bring the text's recall to 0.85.
  target_recall: 0.812
