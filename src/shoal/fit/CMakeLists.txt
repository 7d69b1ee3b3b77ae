shoal_library(fit PUBLIC shoal_runtime)
