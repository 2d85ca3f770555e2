_target_: vqa.nn.memory.LRUAMemory
name: lrua
slots: 1024
decay: 0.95 # of usage, each step
sharpness: 20.0 # what the cosines are multiplied by at first; it is learned
