# @package _global_
# SAN on easy-VQA, which comes with the installation: a few minutes on a laptop.
defaults:
  - override /profile: paper
  - override /data: easy_vqa
  - override /backbone: resnet18

backbone:
  size: 128
  layer: 3

sizes:
  embedding: 64
  hidden: 128
  filters: [32, 48, 48]
  attention: 64

optim:
  lr: 3e-3

trainer:
  max_epochs: 12 # accuracy rests near 86% for some epochs; with 5, whether it gets to 95% depends on the seed
