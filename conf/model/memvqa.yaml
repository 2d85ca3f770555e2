# @package _global_
defaults:
  - override /encoder: bilstm
  - override /attention: coattention
  - override /memory: lrua
  - override /recipe: memvqa_${profile}

model:
  _target_: vqa.models.memvqa.MemVQA
  name: memvqa
  hidden: ${sizes.hidden} # of the controller, the slots and Eq. 19
  dropout: 0.3
  normalize: true # scale each region's features to a mean square of 1
  prior_penalty: 0.0 # lowers an answer's score by this times its log frequency, when answering
