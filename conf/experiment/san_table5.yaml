# @package _global_
# SAN's Table 5: the best model on VQA. For the test server, add data.train_on=train+val.
defaults:
  - san_table1
  - override /profile: paper
  - override /data: vqa

hydra:
  sweeper:
    params:
      encoder: cnn
      attention.layers: "2"
