"""When an answer can be trusted: calibrated confidence, abstention, and warnings of unfamiliar inputs."""
