find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(data EXCLUDE "/readers/arrow/"
  PUBLIC shoal_base $<TARGET_NAME_IF_EXISTS:shoal_text>
  PRIVATE shoal_hub ZLIB::ZLIB PkgConfig::zstd PkgConfig::utf8proc ${CMAKE_DL_LIBS})

add_subdirectory(readers/arrow)
if(TARGET shoal_parquet)
  add_dependencies(shoal_data shoal_parquet)
  set(parquet_module $<TARGET_FILE:shoal_parquet>)
endif()
set_source_files_properties(readers/parquet_rows.cpp PROPERTIES
  COMPILE_DEFINITIONS SHOAL_PARQUET_MODULE="${parquet_module}")
