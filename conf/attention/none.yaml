_target_: vqa.nn.attention.NoAttention
name: none
