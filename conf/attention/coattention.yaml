_target_: vqa.models.memvqa.CoAttention
name: coattention
hidden: ${sizes.attention}
project: true # the grid to the word states' width; false needs encoder.hidden=grid
