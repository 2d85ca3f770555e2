# @package _global_
defaults:
  - override /backbone: siglip_base
  - override /encoder: pretrained
  - override /attention: dot
  - override /memory: exemplar
  - override /recipe: recall_${profile}

model:
  _target_: vqa.models.recall.Recall
  name: recall
  hidden: 512
  dropout: 0.3
  grounding: true # compare each answer's caption with the regions, if the backbone has a text tower
  taught_bonus: 1.0 # added to the score of an answer that was taught and never trained on
  normalize: true # scale each region's features to a mean square of 1
  prior_penalty: 0.1 # lowers an answer's score by this times its log frequency, when answering
  fusion_boost: 0.0 # added to the weight of `fusion_model`'s prior when answering, if it suits the data
