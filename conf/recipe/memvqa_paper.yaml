# @package _global_
# MemVQA as in the paper's Section 4.1, which gives no batch size, epochs or size of the noise.
answers: ${on_data:[visual7w], 5000, 3000} # the paper's, on Visual7W and on VQA
targets: consensus
batch_size: 100

model:
  controller_gain: 3.0 # the deviation of the controller's first input weights, times sqrt(inputs)

sizes:
  embedding: 512
  hidden: 512
  filters: [128, 256, 256]
  attention: 512

regularization:
  region_dropout: 0.0
  channel_dropout: 0.0
  label_smoothing: 0.0

optim:
  name: adam
  lr: 3e-4
  question_lr: 3e-3
  embedding_lr: null
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.0
  schedule: exponential
  decay: 0.9
  warmup: 0.0
  clip: 0.1
  clip_each_tensor: false
  noise: 1e-10

trainer:
  max_epochs: 20
