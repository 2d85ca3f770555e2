_target_: vqa.models.lrua.LRUAMemory
name: lrua
slots: 1024
decay: 0.95 # of usage, each step
sharpness: 20.0 # what the cosines are multiplied by at first; it is learned
