shoal_library(elastic PUBLIC shoal_fit)
