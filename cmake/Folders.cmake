# One library and one test program for each folder of src/shoal.

# shoal_library(NAME [EXCLUDE regex] [PUBLIC libs...] [PRIVATE libs...])
# Builds every .cpp below the calling folder into shoal_NAME.
function(shoal_library name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCLUDE})
  endif()
  add_library(shoal_${name} STATIC ${sources})
  target_include_directories(shoal_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(shoal_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# Builds every .cpp below tests/FOLDER into FOLDER_tests.
function(shoal_folder_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp)
  if(NOT SHOAL_TESTS OR NOT sources)
    return()
  endif()
  add_executable(${folder}_tests ${sources})
  # Test bodies are slow to optimise and gain nothing from it.
  target_compile_options(${folder}_tests PRIVATE -O0)
  target_link_libraries(${folder}_tests PRIVATE shoal_${folder} shoal_test_support)
  add_dependencies(unit_tests ${folder}_tests)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()

# shoal_programs(FOLDER [libs...])
# Builds each FOLDER/NAME.cpp into the program NAME, linked to the folders whose headers it includes.
function(shoal_programs folder)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    file(STRINGS ${source} used REGEX "^#include \"shoal/")
    list(TRANSFORM used REPLACE ".*\"shoal/([a-z]+)/.*" "shoal_\\1")
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE ${used} ${ARGN})
    set_target_properties(${name} PROPERTIES UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endforeach()
endfunction()
