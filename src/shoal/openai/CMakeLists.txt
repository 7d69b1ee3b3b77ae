shoal_library(openai PUBLIC shoal_infer shoal_text)
