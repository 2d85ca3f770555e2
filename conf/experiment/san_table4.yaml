# @package _global_
# SAN's Table 4 is the runs of Table 3, by question type. The report of either has both.
defaults:
  - san_table3
