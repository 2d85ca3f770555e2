_target_: up_down.UpDownAttention
name: up_down
hidden: ${sizes.attention}
