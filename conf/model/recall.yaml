# @package _global_
defaults:
  - override /encoder: pretrained
  - override /attention: dot
  - override /memory: exemplar

model:
  _target_: vqa.models.recall.Recall
  name: recall
  hidden: ${sizes.hidden}
  dropout: 0.3
  normalize: true # scale each region's features to a mean square of 1
  prior_penalty: 0.0 # lowers an answer's score by this times its log frequency, when answering

answers: 3000

sizes:
  embedding: 256
  hidden: 256
  attention: 256
