# Keys that training and evaluation share.
cache_dir: ${oc.env:VQA_CACHE_DIR,${user_cache:}}
download: false # fetch a data set that is missing
skip_bad_images: false # go on without missing or corrupt pictures; their questions count as wrong
batch_size: 100 # questions a step, over all ranks
workers: null # loader processes; null: a few if grids stream to a GPU, else none
grids_on_device: null # keep the whole store on the device; null: in training, if it fits on the GPU

hydra:
  run:
    dir: outputs/${run_name:${now:%Y-%m-%d/%H-%M-%S}}
  job_logging:
    formatters:
      simple:
        format: "%(message)s"
    loggers:
      httpx:
        level: WARNING
      httpx2:
        level: WARNING
