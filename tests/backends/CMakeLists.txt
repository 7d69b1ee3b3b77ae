# -Og compiles these sources in less time than any other level, -O0 included.
set_source_files_properties(sixteen_lanes.cpp paired_bytes.cpp TARGET_DIRECTORY backends_tests PROPERTIES
  SKIP_PRECOMPILE_HEADERS ON
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-Og;-Wno-psabi")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_test(NAME wide_kernels_are_private
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:shoal_backends>"
      -P ${CMAKE_CURRENT_SOURCE_DIR}/check_private_kernels.cmake)
endif()

# The same operation suite on XLA's CPU plugin, whose own leaks and slowness keep it out of sanitised builds.
target_link_libraries(backends_tests PRIVATE shoal_xla)
if(EXISTS ${SHOAL_PJRT_DIR}/include/pjrt_c_api.h AND NOT SHOAL_SANITIZE)
  add_test(NAME backends_on_xla COMMAND backends_tests --gtest_brief=1)
  # These flags make its hundreds of small programs compile six times as fast.
  file(STRINGS ${PROJECT_SOURCE_DIR}/tests/backends/quick_xla_flags.txt quick_flags)
  set_tests_properties(backends_on_xla PROPERTIES
    ENVIRONMENT "SHOAL_TEST_DEVICE=xla-cpu;SHOAL_XLA_CACHE=;XLA_FLAGS=${quick_flags}")
endif()
