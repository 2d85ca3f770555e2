# @package _global_
defaults:
  - override /backbone: pretrained
  - override /encoder: null
  - override /attention: none
  - override /memory: none

model:
  _target_: fusion.Fusion
  name: fusion
  tuned_layers: 2

backbone:
  weights: Salesforce/blip-vqa-base

batch_size: 16

optim:
  lr: 1e-3 # the head's
  backbone_lr: 2e-5

trainer:
  max_epochs: 3
