pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(score PUBLIC shoal_text PRIVATE PkgConfig::utf8proc)
