# @package _global_
# The most accurate recipe found for a few thousand questions. It is the same for any data=.
defaults:
  - override /model: ensemble

fusion_model: Salesforce/blip-vqa-base
answers: 5000

model:
  members: 2 # each has a second head, on the fusion network's states
  word_grounding: false # the fusion network compares the words with the picture
  fusion_boost: 0.3

regularization:
  region_dropout: 0.6

trainer:
  max_epochs: auto
  limit_val_batches: 0 # a small validation split picks a worse epoch than the last; it only calibrates
