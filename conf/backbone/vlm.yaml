# The vision tower of a generative model. `model=vlm` chooses it; SmolVLM-256M gives 8 x 8 x 576.
name: vlm
size: null  # pixels a side; null: the tower's own. SmolVLM cuts a multiple of 512 into tiles
weights: null  # for other models than vlm, which has model.pretrained: a hub name or folder
precision: auto  # float32 or bfloat16; auto: what the cache holds, else bfloat16 for a transformer where it is native
storage: float16  # or int8, at half the size
