_target_: readings.Readings
name: readings
folder: readings  # under data_dir
