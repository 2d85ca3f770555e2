# @package _global_
# SAN(2, CNN) on DAQUAR-ALL, small enough for a laptop.
defaults:
  - override /profile: paper
  - override /model: san
  - override /data: daquar
  - override /backbone: dinov2_small

sizes:
  embedding: 256
  hidden: 256
  filters: [64, 96, 96]
  attention: 64

optim:
  lr: 2e-3

trainer:
  max_epochs: 10
