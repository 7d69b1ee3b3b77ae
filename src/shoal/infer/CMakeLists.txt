find_package(Threads REQUIRED)

shoal_library(infer PUBLIC shoal_comm shoal_models shoal_text Threads::Threads)
