# @package _global_
# The recipe of a model that names none: blind, guess, and yours. Every recipe has all of these keys.
answers: 1000 # the classifier's most frequent answers; null for all
targets: soft # soft: the human answers' shares; consensus: the one agreed answer
batch_size: 100 # questions a step, over all ranks

sizes:
  embedding: 500 # parts take their widths from here, so a model's sizes hold when a part is swapped
  hidden: 500
  filters: [128, 256, 256]
  attention: 512

regularization:
  region_dropout: 0.0 # the share of each image's regions that a step leaves out
  channel_dropout: 0.0 # the share of each image's channels that a step sets to zero
  label_smoothing: 0.0

optim:
  name: adamw # adamw, adam or sgd
  lr: 1e-3
  question_lr: null # the encoder's rate; null: lr
  embedding_lr: null # the word embeddings' rate; null: the encoder's
  backbone_lr: 5e-5 # the rate of the blocks that backbone.tune trains
  momentum: 0.9 # of sgd
  betas: [0.9, 0.999] # of adam and adamw
  weight_decay: 0.05
  schedule: cosine # cosine, exponential or constant
  decay: 0.9 # the exponential schedule's factor an epoch
  warmup: 0.05 # share of the run
  clip: 1.0 # the gradient's largest norm; null for none
  clip_each_tensor: false
  noise: 0.0 # eta: gradient noise has variance eta / (1 + step)^0.55

trainer:
  max_epochs: 12 # or auto: 1000 / sqrt(training questions), from 6 to 50
