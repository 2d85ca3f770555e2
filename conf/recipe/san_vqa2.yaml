# @package _global_
defaults:
  - san_vqa
