# @package _global_
# MemVQA on DAQUAR-ALL, small enough for a laptop.
defaults:
  - override /profile: paper
  - override /model: memvqa
  - override /data: daquar
  - override /backbone: dinov2_small

answers: null

sizes:
  embedding: 128
  hidden: 192
  attention: 64

optim:
  name: adamw # the paper's schedule dies away too soon on 6,000 questions
  lr: 2e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05

trainer:
  max_epochs: 20
