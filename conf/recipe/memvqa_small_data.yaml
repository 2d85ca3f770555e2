# @package _global_
# The paper's schedule assumes 370,000 questions an epoch. On a small data set it dies away too soon.
sizes:
  embedding: 128
  hidden: 192
  attention: 64

regularization:
  region_dropout: 0.7
  channel_dropout: 0.1
  label_smoothing: 0.1

optim:
  name: adamw
  lr: 3e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05

trainer:
  max_epochs: auto
