_target_: vqa.models.exemplar.ExemplarMemory
name: exemplar
neighbours: 32
temperature: 0.05 # of the softmax over their similarities
weight: 0.3 # the votes' share beside the classifier's
cue_weights: [1.0, 1.0, 1.0] # in a key: the query, the question, the picture
taught_weight: 0.15 # a taught example's vote, if it is as near as the nearest training example
taught_sharpness: 4.0 # the vote grows with this power of how much nearer it is
