# Features that you already hold. No images are needed. docs/features.md lists the layouts.
name: imported
file: null  # an HDF5, npz or bottom-up TSV file, a folder of them, or a list
storage: float16  # or int8, at half the size
