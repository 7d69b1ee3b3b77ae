find_package(OpenSSL REQUIRED)

option(SHOAL_GLOO "Offer Gloo to launched ranks on a trusted network, if it is installed" ON)
if(SHOAL_GLOO)
  find_package(Gloo CONFIG QUIET)
endif()

if(SHOAL_GLOO AND Gloo_FOUND)
  shoal_library(comm EXCLUDE "/no_gloo\\.cpp$" PUBLIC shoal_base PRIVATE gloo OpenSSL::SSL Threads::Threads)
else()
  message(STATUS "Without Gloo (libgloo-dev), --trusted-network is refused")
  shoal_library(comm EXCLUDE "/gloo_pairs\\.cpp$" PUBLIC shoal_base PRIVATE OpenSSL::SSL Threads::Threads)
endif()
