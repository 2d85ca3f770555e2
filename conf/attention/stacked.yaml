_target_: vqa.models.san.StackedAttention
name: stacked
layers: 2
hidden: ${sizes.attention}
