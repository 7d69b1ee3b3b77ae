shoal_library(train PUBLIC shoal_formats shoal_parallel)
