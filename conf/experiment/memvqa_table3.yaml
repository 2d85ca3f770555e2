# @package _global_
# MemVQA's Table 3: Visual7W, with and without VQA's questions in training.
defaults:
  - memvqa_table2
  - override /data: visual7w

hydra:
  sweeper:
    params:
      backbone: resnet101
      answers: "5000"
      memory: lrua
      data.with_vqa: false,true
