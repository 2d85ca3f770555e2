# @package _global_
# MemVQA for a few thousand images or fewer. The paper's schedule assumes 370,000 questions an epoch, and
# dies away too soon on these.
answers: ${on_data:[visual7w], 5000, 3000} # the paper's, on Visual7W and on VQA
targets: consensus
batch_size: 100

model:
  controller_gain: 1.0 # at this recipe's rate, which is ten times the paper's, 3 saturates the controller

sizes:
  embedding: 128
  hidden: 192
  filters: [128, 256, 256]
  attention: 64

regularization:
  region_dropout: 0.7
  channel_dropout: 0.1
  label_smoothing: 0.1

optim:
  name: adamw
  lr: 3e-3
  question_lr: 3e-3
  embedding_lr: null
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.05
  schedule: cosine
  decay: 0.9
  warmup: 0.05
  clip: 0.1
  clip_each_tensor: false
  noise: 1e-10

trainer:
  max_epochs: auto
