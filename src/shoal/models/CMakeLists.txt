shoal_library(models PUBLIC shoal_nn)
