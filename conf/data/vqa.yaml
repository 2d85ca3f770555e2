defaults:
  - override /profile@_global_.profile: paper

_target_: vqa.data.vqa_challenge.VQA
name: vqa
train_on: train  # or train+val: no validation, so training runs for fixed epochs
task: open_ended  # or multiple_choice. Both are scored; this one is the headline
halves: false  # true is SAN's protocol: val is val1 and test is val2, the halves of val2014
metric: null  # or normalised, anls or relaxed, in place of the official score
