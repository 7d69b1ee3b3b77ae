pkg_check_modules(tomlplusplus REQUIRED IMPORTED_TARGET tomlplusplus)

shoal_library(recipe PUBLIC shoal_data shoal_hub shoal_plan shoal_cluster PRIVATE PkgConfig::tomlplusplus)
