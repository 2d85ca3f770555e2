# @package _global_
# All the training pictures, as in the paper.
data:
  train_on: train+val
