# @package _global_
defaults:
  - memvqa_daquar
