# @package _global_
defaults:
  - override /encoder: bilstm
  - override /attention: coattention
  - override /memory: lrua

model:
  _target_: vqa.models.memvqa.MemVQA
  name: memvqa
  hidden: ${sizes.hidden} # of the controller, the slots and Eq. 19
  dropout: 0.3
  normalize: true # scale each region's features to a mean square of 1
  prior_penalty: 0.0 # lowers an answer's score by this times its log frequency, when answering

answers: 3000
targets: consensus

sizes:
  embedding: 512
  hidden: 512
  attention: 512

optim:
  name: adam
  lr: 3e-4
  question_lr: 3e-3
  weight_decay: 0.0
  schedule: exponential
  warmup: 0.0
  clip: 0.1
  noise: 1e-10

trainer:
  max_epochs: 20
