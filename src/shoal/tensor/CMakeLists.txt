shoal_library(tensor PUBLIC shoal_base shoal_comm)
