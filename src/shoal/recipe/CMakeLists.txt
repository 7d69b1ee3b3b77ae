pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)

shoal_library(recipe PUBLIC shoal_data shoal_hub shoal_plan shoal_cluster PRIVATE PkgConfig::tomlplusplus PkgConfig::pcre2)
