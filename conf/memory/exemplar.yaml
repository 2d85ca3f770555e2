_target_: vqa.nn.exemplar.ExemplarMemory
name: exemplar
neighbours: 32
temperature: 0.05 # of the softmax over their similarities
weight: 0.3 # the votes' share beside the classifier's
cue_weights: [1.0, 1.0, 1.0] # in a key: the query, the question, the picture
taught_threshold: 0.7 # the similarity at which a taught example weighs as much as all else
taught_temperature: 0.05
