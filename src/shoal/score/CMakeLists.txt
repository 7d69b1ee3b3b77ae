pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(score PUBLIC shoal_text PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
