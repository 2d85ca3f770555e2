# @package _global_
defaults:
  - daquar
