# @package _global_
# SAN for a few thousand images or fewer, which the paper's sizes learn by heart.
answers: 1000
targets: soft
batch_size: 100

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
  name: adamw
  lr: 3e-3
  question_lr: null
  embedding_lr: null
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.05
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 1.0
  clip_each_tensor: false
  noise: 0.0

trainer:
  max_epochs: auto
