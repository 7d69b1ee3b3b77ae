shoal_library(runtime PUBLIC shoal_loading shoal_eval shoal_xla)
