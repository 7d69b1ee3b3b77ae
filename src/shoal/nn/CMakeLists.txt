shoal_library(nn PUBLIC shoal_ops shoal_formats)
