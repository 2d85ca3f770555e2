# @package _global_
sizes:
  embedding: 128
  hidden: 256
  filters: [64, 96, 96]
  attention: 64

regularization:
  region_dropout: 0.7
  channel_dropout: 0.3
  label_smoothing: 0.1

optim:
  lr: 3e-3

trainer:
  max_epochs: auto
