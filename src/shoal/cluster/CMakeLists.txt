find_package(OpenSSL REQUIRED)

shoal_library(cluster EXCLUDE "/grpc/"
  PUBLIC shoal_base shoal_comm shoal_tensor PRIVATE shoal_formats OpenSSL::Crypto ${CMAKE_DL_LIBS})

add_subdirectory(grpc)
if(TARGET shoal_grpc)
  add_dependencies(shoal_cluster shoal_grpc)
  set(grpc_module $<TARGET_FILE:shoal_grpc>)
endif()
set_source_files_properties(rpc.cpp PROPERTIES COMPILE_DEFINITIONS SHOAL_GRPC_MODULE="${grpc_module}")
target_compile_definitions(shoal_cluster PRIVATE SHOAL_VERSION="${PROJECT_VERSION}")
