shoal_library(checkpoints PUBLIC shoal_formats)
