# @package _global_
# recall on the papers' large data sets, and ensemble on any.
answers: 3000
targets: soft
batch_size: 100

sizes:
  embedding: 256
  hidden: 256
  filters: [128, 256, 256]
  attention: 256

regularization:
  region_dropout: 0.0
  channel_dropout: 0.0
  label_smoothing: 0.0

optim:
  name: adamw
  lr: 2e-3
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
  max_epochs: 8
