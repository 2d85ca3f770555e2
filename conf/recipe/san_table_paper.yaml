# @package _global_
# The paper gives SGD with momentum and batches of 100. The rest is from its authors' settings for VQA,
# with their LSTM's rate for both encoders; their CNN had twice that.
optim:
  name: sgd
  lr: 0.05
  embedding_lr: 4.0
  weight_decay: 0.001
  schedule: constant
  warmup: 0.0
  clip: 0.1
  clip_each_tensor: true

trainer:
  max_epochs: 50
