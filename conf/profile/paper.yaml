# @package _global_
# The papers: VGG-16 at 448 px, and recipe/MODEL_paper.yaml. The large data sets choose it.
defaults:
  - override /backbone: vgg16
