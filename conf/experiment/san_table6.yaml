# @package _global_
# SAN's Table 6: VQA, with val1 as the validation split and val2 as the test split.
# The paper also trained on val1: add data.train_on=train+val.
defaults:
  - san_table1
  - override /profile: paper
  - override /data: vqa

data:
  halves: true
