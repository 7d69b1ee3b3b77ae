pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(jinja PUBLIC shoal_base PRIVATE PkgConfig::utf8proc)
