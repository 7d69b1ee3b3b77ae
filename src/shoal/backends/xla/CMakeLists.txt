# The PJRT header is in the xla-cpu-pjrt wheel. Without it the backend still builds, and refuses every device.
set(SHOAL_PJRT_DIR "" CACHE PATH "The folder xla_plugins/xla_cpu_pjrt of an installed xla-cpu-pjrt wheel")
if(NOT SHOAL_PJRT_DIR AND SHOAL_BUNDLE)
  # Where scripts/build installs it.
  set(wheel shoal/venv/lib/python3*/site-packages/xla_plugins/xla_cpu_pjrt)
  file(GLOB found $ENV{XDG_CACHE_HOME}/${wheel} $ENV{HOME}/.cache/${wheel})
  list(POP_FRONT found first)
  set_property(CACHE SHOAL_PJRT_DIR PROPERTY VALUE "${first}")
endif()

shoal_wheel_folder(SHOAL_PJRT_DIR xla-cpu-pjrt xla_plugins/xla_cpu_pjrt)

if(EXISTS ${SHOAL_PJRT_DIR}/include/pjrt_c_api.h)
  set(left_out "/no_client")
else()
  set(left_out "/(pjrt_client|target_client|plugin)\\.cpp")
endif()
shoal_library(xla EXCLUDE ${left_out} PUBLIC shoal_tensor PRIVATE shoal_backends Boost::headers ${CMAKE_DL_LIBS})
# The devices do the work. More optimisation would only double the time that this takes to compile.
target_compile_options(shoal_xla PRIVATE $<$<CONFIG:Release>:-Og>)

if(EXISTS ${SHOAL_PJRT_DIR}/include/pjrt_c_api.h)
  target_include_directories(shoal_xla SYSTEM PRIVATE ${SHOAL_PJRT_DIR}/include)
  # A wheel or an archive is used where the build's packages are not.
  if(NOT SKBUILD AND NOT SHOAL_ARCHIVE)
    set(packages SHOAL_PJRT_PACKAGES="${SHOAL_PJRT_DIR}/../..")
  endif()
  set_source_files_properties(runtime/plugin_search.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS "${packages}")
endif()
