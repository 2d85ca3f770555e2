# @package _global_
# SAN's tables on DAQUAR, as chosen by cross-validation on VGG-16's grids.
defaults:
  - optional san_table_split: ${data}

answers: 1000
targets: soft
batch_size: 100

sizes:
  embedding: 128
  hidden: 256
  filters: [64, 96, 96]
  attention: 64

regularization:
  region_dropout: 0.75
  channel_dropout: 0.5
  label_smoothing: 0.1

optim:
  name: adamw
  lr: 4e-3
  question_lr: null
  embedding_lr: 1e-2
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.2
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 1.0
  clip_each_tensor: false
  noise: 0.0

trainer:
  max_epochs: 20

encoder:
  dropout: 0.4
