# @package _global_
defaults:
  - recall
  - override /memory: balanced
  - override /recipe: recall_paper

model:
  _target_: vqa.models.ensemble.Ensemble
  name: ensemble
  members: 3
  word_grounding: true # compare the question's words with the regions, as `grounding` does the answers
  prior_penalty: 0.0
