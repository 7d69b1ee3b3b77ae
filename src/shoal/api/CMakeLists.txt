shoal_library(api PUBLIC shoal_hooks)
