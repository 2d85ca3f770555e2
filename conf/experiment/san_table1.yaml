# @package _global_
# SAN's Table 1: DAQUAR-ALL. Three layers too, of which the paper says only that they do no better.
defaults:
  - override /profile: paper
  - override /model: san
  - override /data: daquar
  - override /backbone: vgg16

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

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder: lstm,cnn
      attention.layers: 1,2,3
      seed: 0,1,2
