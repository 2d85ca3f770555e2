# @package _global_
defaults:
  - override /encoder: null
  - override /attention: none
  - override /memory: none

model:
  _target_: vqa.models.guess.Guess
  name: guess
