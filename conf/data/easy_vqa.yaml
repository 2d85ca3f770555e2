_target_: vqa.data.easy_vqa.EasyVQA
name: easy_vqa
train_on: train  # or train+val: no validation, so training runs for fixed epochs
val_fraction: 0.1  # the share of training images held out for validation
metric: null  # or normalised, anls or relaxed, in place of the official score
