shoal_library(train PUBLIC shoal_formats)
