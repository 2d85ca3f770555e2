_target_: vqa.data.vqa_med.VQAMed
name: vqa_med
train_on: train  # or train+val: no validation, so training runs for fixed epochs
fold: null  # 0 to folds - 1: cross-validation on everything but the test split
folds: 5
metric: null  # or normalised, anls or relaxed, in place of the official score
