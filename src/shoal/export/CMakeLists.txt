pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(export PUBLIC shoal_loading PRIVATE PkgConfig::utf8proc)
