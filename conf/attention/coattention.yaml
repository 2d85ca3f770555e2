_target_: vqa.models.memvqa.CoAttention
name: coattention
hidden: ${sizes.attention}
project: true # the grid to the word states' width; false needs encoder.hidden=grid
init_gain: 6.0 # times the first weights of W_m and W_h, so that the attention sharpens within a short run
