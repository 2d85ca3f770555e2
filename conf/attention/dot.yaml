_target_: vqa.models.recall.DotAttention
name: dot
layers: 2
heads: 2
hidden: ${sizes.attention}
