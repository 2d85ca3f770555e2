# @package _global_
defaults:
  - override /encoder: lstm
  - override /attention: none
  - override /memory: none

model:
  _target_: vqa.models.san.SAN
  name: blind
  dropout: 0.5
  normalize: false
  prior_penalty: 0.0

sizes:
  embedding: 256
  hidden: 256
