# A transformers model that your own model holds as a submodule and trains in part. See docs/vlm.md.
name: pretrained
weights: null # a hub name, NAME@COMMIT, or a folder
size: null # pixels a side; null: the model's own
