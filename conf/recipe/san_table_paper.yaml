# @package _global_
# SAN's tables. The paper gives SGD with momentum and batches of 100. The rest is from its authors'
# settings for VQA, with their LSTM's rate for both encoders; their CNN had twice that.
answers: 1000
targets: soft
batch_size: 100

sizes:
  embedding: ${on_data:[vqa, vqa2], 1000, 500} # the paper doubles the question models on VQA
  hidden: ${on_data:[vqa, vqa2], 1000, 500}
  filters: ${on_data:[vqa, vqa2], [256, 512, 512], [128, 256, 256]}
  attention: 512

regularization:
  region_dropout: 0.0
  channel_dropout: 0.0
  label_smoothing: 0.0

optim:
  name: sgd
  lr: 0.05
  question_lr: null
  embedding_lr: 4.0
  backbone_lr: 5e-5
  momentum: 0.9
  betas: [0.9, 0.999]
  weight_decay: 0.001
  schedule: constant
  decay: 0.9
  warmup: 0.0
  clip: 0.1
  clip_each_tensor: true
  noise: 0.0

trainer:
  max_epochs: 50
