defaults:
  - default

devices: auto # every GPU
strategy: ddp
