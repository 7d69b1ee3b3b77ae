find_package(OpenSSL REQUIRED)
find_package(Threads REQUIRED)

shoal_library(infer PUBLIC shoal_parallel shoal_text Threads::Threads PRIVATE OpenSSL::Crypto)
