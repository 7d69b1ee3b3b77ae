find_package(simdjson REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

shoal_library(text PUBLIC shoal_jinja PRIVATE simdjson::simdjson PkgConfig::pcre2 PkgConfig::utf8proc)
