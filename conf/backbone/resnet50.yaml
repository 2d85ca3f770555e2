# ResNet-50's last stage (timm's a1_in1k weights): 14 x 14 x 2048.
name: resnet50
size: 448  # pixels a side; images are resized whole, never cropped
weights: null  # null: the published ones; a local file or folder; `random`, for tests
layer: null  # null: the last stage; a number takes an earlier, finer one
precision: auto  # float32 or bfloat16; auto: what the cache holds, else bfloat16 for a transformer where it is native
storage: float16  # or int8, at half the size
