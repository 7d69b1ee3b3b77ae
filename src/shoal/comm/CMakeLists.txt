shoal_library(comm PUBLIC shoal_base)
