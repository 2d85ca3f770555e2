_target_: vqa.data.daquar.Daquar
name: daquar
train_on: train  # or train+val: no validation, so training runs for fixed epochs
val_fraction: 0.1  # the share of training images held out for validation
single_answer: true  # as SAN does; false keeps answers such as "bed, lamp"
fold: null  # 0 to folds - 1: cross-validation on everything but the test split
folds: 5
metric: null  # or normalised, anls or relaxed, in place of the official score
