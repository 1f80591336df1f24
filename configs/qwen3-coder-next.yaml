# The recipe of SWE-Pruner Pro (arXiv 2607.18213) for Qwen3-Coder-Next.
backbone: Qwen/Qwen3-Coder-Next
layers: [48]  # The last, through the final norm.
precision: bfloat16
window:
  rule: history
  max_tokens: 16384
  # The paper skips longer samples. Here they go on in windows of this shape.
  task_tokens: 1024
  overlap_tokens: 8192
head:
  kind: token
  length_embedding: true
  standardise: false
training:
  loss: balanced_focal
  epochs: 10
  outputs_per_step: 32
  learning_rate: 3.0e-5
  final_learning_rate: 1.5e-5
  warmup: 0.05
  weight_decay: 0.0
  clip_norm: 1.0
  dropout: 0.4
  select_by: f1
  target_recall: null
