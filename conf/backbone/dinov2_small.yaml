# The patch tokens of facebook/dinov2-small: 14 x 14 x 384.
name: dinov2_small
size: 196  # pixels a side; images are resized whole, never cropped
weights: null  # null: the published ones; a local file or folder; `random`, for tests
layer: null  # null: the last stage; a number takes an earlier, finer one
precision: auto  # float32 or bfloat16; auto: what the cache holds, else bfloat16 for a transformer where it is native
storage: float16  # or int8, at half the size
