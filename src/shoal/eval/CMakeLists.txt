shoal_library(eval PUBLIC shoal_parallel)
