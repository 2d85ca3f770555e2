# @package _global_
# Chosen by cross-validation on VGG-16's grids of DAQUAR.
defaults:
  - optional san_table_split: ${data}

sizes:
  embedding: 128
  hidden: 256
  filters: [64, 96, 96]
  attention: 64

encoder:
  dropout: 0.4

regularization:
  region_dropout: 0.75
  channel_dropout: 0.5
  label_smoothing: 0.1

optim:
  lr: 4e-3
  embedding_lr: 1e-2
  weight_decay: 0.2

trainer:
  max_epochs: 20
