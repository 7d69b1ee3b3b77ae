shoal_library(hooks PUBLIC shoal_jobs)
