# @package _global_
# SAN's Table 1: DAQUAR-ALL. Three layers too, of which the paper says only that they do no better.
# profile=paper gives the paper's sizes and SGD, which learn DAQUAR's pictures by heart.
defaults:
  - override /recipe: san_table_${profile}
  - override /model: san
  - override /data: daquar
  - override /backbone: vgg16

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      encoder: lstm,cnn
      attention.layers: 1,2,3
      seed: 0,1,2
