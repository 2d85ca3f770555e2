# @package _global_
# For a few thousand images or fewer: SigLIP, and recipe/MODEL_small_data.yaml.
