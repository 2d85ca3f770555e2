# Its keys come from `text_model` and the backbone.
_target_: vqa.models.balanced.BalancedMemory
name: balanced
temperature: 0.08 # of the kernel over the cosines
weight: 0.8 # the exponent of an answer's density; more favours rare answers more
taught_weight: 0.15 # a taught example's vote, if it is as near as the nearest training example
taught_sharpness: 4.0 # the vote grows with this power of how much nearer it is
