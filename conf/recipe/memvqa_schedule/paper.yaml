# @package _global_
# The paper's schedule assumes 370,000 questions an epoch. On a small data set it dies away too soon.
optim:
  name: adamw
  lr: 1e-3 # the encoder keeps the paper's question_lr; null there gives it this rate too
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.05

trainer:
  max_epochs: 12
