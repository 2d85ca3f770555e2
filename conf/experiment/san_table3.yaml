# @package _global_
# SAN's Table 3: COCO-QA.
defaults:
  - san_table1
  - override /profile: paper
  - override /data: cocoqa
