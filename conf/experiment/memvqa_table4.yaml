# @package _global_
# MemVQA's Table 4: multiple choice against the number of answers.
# For the test server, add data.train_on=train+val.
defaults:
  - memvqa_table2

data:
  task: multiple_choice

hydra:
  sweeper:
    params:
      backbone: resnet101
      answers: 1000,2000,3000,4000
      memory: lrua
