shoal_library(openai PUBLIC shoal_grammar shoal_text)
