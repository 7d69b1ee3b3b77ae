find_package(CLI11 REQUIRED)
pkg_check_modules(editline REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(cli EXCLUDE "/main\\.cpp$" PUBLIC shoal_api
  PRIVATE CLI11::CLI11 PkgConfig::editline PkgConfig::utf8proc)
target_compile_definitions(shoal_cli PRIVATE SHOAL_VERSION="${PROJECT_VERSION}")
# CLI11 is slow to compile and slower to optimise, and parsing flags takes no time.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(shoal main.cpp)
target_link_libraries(shoal PRIVATE shoal_cli)
set_target_properties(shoal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
