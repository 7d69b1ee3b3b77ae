shoal_library(grammar PUBLIC shoal_infer)
