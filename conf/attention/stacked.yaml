_target_: vqa.nn.attention.StackedAttention
name: stacked
layers: 2
hidden: ${sizes.attention}
