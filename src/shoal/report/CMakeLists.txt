shoal_library(report PUBLIC shoal_base shoal_train)
