_target_: vqa.nn.attention.DotAttention
name: dot
layers: 2
heads: 2
hidden: ${sizes.attention}
