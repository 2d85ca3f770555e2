# Keys that training and evaluation share.
cache_dir: ${oc.env:VQA_CACHE_DIR,${user_cache:}}
download: false # fetch a data set that is missing
skip_bad_images: false # go on without missing or corrupt pictures; their questions count as wrong
batch_size: 100 # questions a step, over all ranks
workers: null # loader threads; null: up to 8 if grids stream to a GPU, and none on a CPU
grids_on_device: null # true: the whole store on the device; false: none; null: in training, what fits on a GPU

hydra:
  run:
    dir: outputs/${run_name:} # DATE/TIME
  # The job writes .hydra/ and its log itself, once it is sure to run: a refused one must touch nothing.
  output_subdir: null
  job_logging:
    root:
      handlers: [console]
    handlers:
      file:
        delay: true
    formatters:
      simple:
        format: "%(message)s"
    loggers:
      httpx:
        level: WARNING
      httpx2:
        level: WARNING
