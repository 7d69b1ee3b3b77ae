find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(simdjson REQUIRED)

shoal_library(hub PUBLIC shoal_base PRIVATE shoal_formats CURL::libcurl OpenSSL::Crypto simdjson::simdjson)
