# libshoal_grpc.so: built where gRPC is found, and loaded by the commands that use a cluster.

option(SHOAL_CLUSTER "Build the cluster's transport if gRPC is found" ON)
pkg_check_modules(grpc QUIET grpc)
if(NOT SHOAL_CLUSTER OR NOT grpc_FOUND)
  return()
endif()

add_library(shoal_grpc MODULE streams.cpp)
target_include_directories(shoal_grpc PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(shoal_grpc SYSTEM PRIVATE ${grpc_INCLUDE_DIRS})
target_link_libraries(shoal_grpc PRIVATE -Wl,--as-needed ${grpc_LINK_LIBRARIES})
set_target_properties(shoal_grpc PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  install(TARGETS shoal_grpc DESTINATION shoal COMPONENT wheel)
else()
  install(TARGETS shoal_grpc DESTINATION lib/shoal COMPONENT shoal)
endif()
