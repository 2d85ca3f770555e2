defaults:
  - override /profile@_global_.profile: paper

_target_: vqa.data.cocoqa.CocoQA
name: cocoqa
train_on: train  # or train+val: no validation, so training runs for fixed epochs
val_fraction: 0.1  # the share of training images held out for validation
metric: null  # or normalised, anls or relaxed, in place of the official score
