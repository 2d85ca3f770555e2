_target_: vqa.nn.parts.Memory
name: none
