"""A model as a folder that answers with ONNX Runtime, and without torch."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing ONNX Runtime would report to its makers
