# Arguments of Lightning's Trainer.
accelerator: auto # a CUDA GPU if there is one, else the CPU; or cpu, cuda, mps
devices: 1
num_nodes: 1
strategy: auto # DDP on more than one device
precision: auto # bf16-mixed on a GPU or CPU that has it natively, else 32
max_epochs: null # the recipe sets it
min_epochs: null
max_steps: -1
min_steps: null
max_time: null
accumulate_grad_batches: 1
limit_train_batches: null
limit_val_batches: null
val_check_interval: null
check_val_every_n_epoch: 1
num_sanity_val_steps: 0
log_every_n_steps: 50
enable_progress_bar: true
fast_dev_run: false
deterministic: null
benchmark: null
detect_anomaly: false
profiler: null
gradient_clip_val: null # refused: use optim.clip
