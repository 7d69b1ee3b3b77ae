find_package(Boost 1.75 REQUIRED)
pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

# The API stands on every folder before it.
list(FIND SHOAL_FOLDERS api position)
list(SUBLIST SHOAL_FOLDERS 0 ${position} earlier)
list(TRANSFORM earlier REPLACE ".+" "$<TARGET_NAME_IF_EXISTS:shoal_\\0>")

shoal_library(api PUBLIC ${earlier} shoal_xla PRIVATE Boost::headers PkgConfig::tomlplusplus PkgConfig::pcre2 PkgConfig::utf8proc)
