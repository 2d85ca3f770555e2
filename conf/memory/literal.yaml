_target_: vqa.models.memvqa.LiteralMemory
name: literal
slots: 128
decay: 1.0e-4 # gamma
least_used: 4 # n
