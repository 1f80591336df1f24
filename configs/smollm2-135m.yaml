# The default head. These are also the settings that apply when no config is given.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
layers: [20]
precision: int8
window:
  rule: pinned
  max_tokens: 2048
  task_tokens: 256
  call_tokens: 128
  overlap_tokens: 128
head:
  kind: token
  length_embedding: true
  standardise: true
training:
  loss: balanced_focal
  epochs: 4
  outputs_per_step: 32
  learning_rate: 5.0e-4
  final_learning_rate: 2.5e-5
  warmup: 0.05
  weight_decay: 0.0
  clip_norm: 1.0
  dropout: 0.4
  select_by: auc
  target_recall: 0.85
