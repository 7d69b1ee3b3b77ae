find_package(simdjson REQUIRED)

shoal_library(formats PUBLIC shoal_tensor PRIVATE simdjson::simdjson)
