# @package _global_
# MemVQA's Table 2: the memory on and off. For the test server, add data.train_on=train+val.
defaults:
  - override /profile: paper
  - override /model: memvqa
  - override /data: vqa
  - override /backbone: resnet101

# The paper gives each direction of the BiLSTM half the grid's channels, so the grid is not projected.
encoder:
  hidden: grid
attention:
  project: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      backbone: vgg16,resnet101
      answers: 1000,2000,3000
      memory: none,lrua
      seed: 0,1,2
