# -Og compiles this source in less time than any other level, -O0 included.
set_source_files_properties(sixteen_lanes.cpp TARGET_DIRECTORY backends_tests PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-Og;-Wno-psabi")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_test(NAME wide_kernels_are_private
    COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:shoal_backends>"
      -P ${CMAKE_CURRENT_SOURCE_DIR}/check_private_kernels.cmake)
endif()
