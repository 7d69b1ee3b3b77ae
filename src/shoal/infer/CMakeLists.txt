shoal_library(infer PUBLIC shoal_models)
