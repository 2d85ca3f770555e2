_target_: vqa.nn.layers.NoAttention
name: none
