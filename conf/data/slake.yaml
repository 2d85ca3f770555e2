_target_: vqa.data.slake.Slake
name: slake
train_on: train  # or train+val: no validation, so training runs for fixed epochs
where:  # data.where.COLUMN=VALUE keeps only those rows
  q_lang: en  # or zh. The two are split differently: together, test pictures are in training
fold: null  # 0 to folds - 1: cross-validation on everything but the test split
folds: 5
metric: null  # or normalised, anls or relaxed, in place of the official score
