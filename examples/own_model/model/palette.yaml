# @package _global_
defaults:
  - override /encoder: null
  - override /attention: none
  - override /memory: none

model:
  _target_: palette.Palette
  name: palette
  width: 32

optim:
  lr: 3e-2
