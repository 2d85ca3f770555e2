# @package _global_
defaults:
  - override /encoder: cnn
  - override /attention: stacked
  - override /memory: none
  - override /recipe: san_${profile}

model:
  _target_: vqa.models.san.SAN
  name: san
  dropout: 0.5
  normalize: true # scale each region's features to a mean square of 1
  prior_penalty: 0.0 # lowers an answer's score by this times its log frequency, when answering
