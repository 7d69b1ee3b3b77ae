shoal_library(recipe PUBLIC shoal_data shoal_hub shoal_plan shoal_cluster)

pkg_check_modules(tomlplusplus QUIET IMPORTED_TARGET tomlplusplus)
if(tomlplusplus_FOUND)
  target_link_libraries(shoal_recipe PRIVATE PkgConfig::tomlplusplus)
else()
  # Some distributions have only its headers, which are enough.
  find_path(SHOAL_TOML_DIR toml++/toml.h REQUIRED)
  target_include_directories(shoal_recipe SYSTEM PRIVATE ${SHOAL_TOML_DIR})
endif()
