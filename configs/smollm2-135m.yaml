# The half of the default head that reads states. docs/default-head.md gives the commands.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
layers: [6]
precision: int8
window:
  rule: pinned
  max_tokens: 1024
  task_tokens: 0  # So low a layer makes little of the task, and the hints cover it.
  call_tokens: 48
  overlap_tokens: 32
  squeeze: true
head:
  kind: chat
training:
  epochs: 6
  learning_rate: 6.0e-3
  beta2: 0.99
  weight_decay: 0.5
  select_by: last  # So that validation only calibrates and reports.
  target_recall: 0.88  # Of the scores alone. Guards keep some more.
