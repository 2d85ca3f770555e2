# @package _global_
# For a few thousand pictures or fewer. Each model's part of it is recipe/MODEL_small_data.yaml.
defaults:
  - override /backbone: siglip_base
