defaults:
  - override /profile@_global_.profile: paper

_target_: vqa.data.visual7w.Visual7W
name: visual7w
train_on: train  # or train+val: no validation, so training runs for fixed epochs
task: multiple_choice  # or open_ended. Both are scored; this one is the headline
with_vqa: false  # true adds VQA v1's train and val to the training split, as in MemVQA's Table 3
metric: null  # or normalised, anls or relaxed, in place of the official score
