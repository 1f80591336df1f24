# The paper's head and loss on the default backbone, with a schedule for a few thousand outputs.
backbone: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
layers: [17]
precision: int8
head:
  kind: token
  length_embedding: true
  standardise: true
training:
  loss: balanced_focal
  epochs: 3
  outputs_per_step: 16
  learning_rate: 1.0e-3
  final_learning_rate: 5.0e-5
  weight_decay: 0.0
  dropout: 0.4
  select_by: last
