shoal_library(serving PUBLIC shoal_grammar shoal_text)
