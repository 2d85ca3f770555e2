# @package _global_
# LoRA on a generative model, under either profile. It has no use for sizes.
answers: null
targets: consensus
batch_size: 16

sizes:
  embedding: 500
  hidden: 500
  filters: [128, 256, 256]
  attention: 512

regularization:
  region_dropout: 0.0
  channel_dropout: 0.0
  label_smoothing: 0.0

optim:
  name: adamw
  lr: 5e-4
  question_lr: null
  embedding_lr: null
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.0
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 1.0
  clip_each_tensor: false
  noise: 0.0

trainer:
  max_epochs: 3 # 0: zero-shot
  log_every_n_steps: 10
