# What `backbone=NAME` means for a NAME with no file here: a timm name, hf-hub:OWNER/NAME or a local path.
name: ???
size: null  # pixels a side; null: the network's default
weights: null  # null: the published ones; a local file or folder; `random`, for tests
layer: null  # null: the last stage; a number takes an earlier, finer one
precision: auto  # float32 or bfloat16; auto: what the cache holds, else bfloat16 for a transformer where it is native
storage: float16  # or int8, at half the size
