# @package _global_
# MemVQA's Table 1: its best models on VQA. For the test server, add data.train_on=train+val.
# By Table 2, the open-ended figure for VGG is from 2000 answers and the others are from 3000.
defaults:
  - memvqa_table2

hydra:
  sweeper:
    params:
      answers: 2000,3000
      memory: lrua
