# The install component `archive`: the command with every library but the C library, for scripts/package.

if(NOT TARGET shoal_grpc OR NOT TARGET shoal_parquet OR NOT EXISTS ${SHOAL_PJRT_DIR}/include/pjrt_c_api.h)
  message(FATAL_ERROR "The archive needs gRPC, Arrow and the PJRT header: run scripts/package")
endif()

target_compile_definitions(shoal PRIVATE SHOAL_ARCHIVE)

if(POLICY CMP0207)
  cmake_policy(SET CMP0207 NEW)
endif()
install(TARGETS shoal shoal_grpc shoal_parquet RUNTIME_DEPENDENCY_SET carried
  RUNTIME DESTINATION bin COMPONENT archive LIBRARY DESTINATION lib/shoal COMPONENT archive)
install(RUNTIME_DEPENDENCY_SET carried PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv)\\.so"
  DESTINATION lib/shoal COMPONENT archive)
install(FILES $ENV{CONDA_PREFIX}/ssl/cacert.pem DESTINATION lib/shoal RENAME shoal-cacert.pem COMPONENT archive)
install(DIRECTORY $ENV{CONDA_PREFIX}/share/terminfo DESTINATION lib/shoal COMPONENT archive)
install(FILES LICENSE README.md DESTINATION . COMPONENT archive)
install(DIRECTORY docs examples recipes DESTINATION . COMPONENT archive PATTERN __pycache__ EXCLUDE)
