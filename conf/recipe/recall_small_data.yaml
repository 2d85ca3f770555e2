# @package _global_
regularization:
  region_dropout: 0.6
