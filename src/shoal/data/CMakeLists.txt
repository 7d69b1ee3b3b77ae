find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(data EXCLUDE "/readers/arrow/"
  PUBLIC shoal_base $<TARGET_NAME_IF_EXISTS:shoal_text>
  PRIVATE ZLIB::ZLIB PkgConfig::zstd PkgConfig::utf8proc ${CMAKE_DL_LIBS})
