shoal_library(ops PUBLIC shoal_tensor)
