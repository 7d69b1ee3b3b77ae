shoal_library(parallel PUBLIC shoal_models)
