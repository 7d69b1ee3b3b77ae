shoal_library(loading PUBLIC shoal_recipe)
