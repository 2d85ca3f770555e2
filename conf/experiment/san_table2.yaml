# @package _global_
# SAN's Table 2: DAQUAR-REDUCED.
defaults:
  - san_table1
  - override /data: daquar_reduced
