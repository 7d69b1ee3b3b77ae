cmake_minimum_required(VERSION 3.25)
project(shoal VERSION 0.1.0 LANGUAGES CXX)

option(SHOAL_TESTS "Build the unit tests" OFF)
option(SHOAL_FUZZ "Build the libFuzzer targets too; needs clang and SHOAL_TESTS" OFF)
option(SHOAL_WERROR "Treat warnings as errors" OFF)
set(SHOAL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Folders.cmake)

if(SHOAL_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  add_subdirectory(tests/support)
  add_custom_target(unit_tests)
endif()

# A folder may use only the folders before it; tests/test_layout.py reads this list.
set(SHOAL_FOLDERS base comm tensor backends ops text formats hub data nn models parallel infer eval train plan cluster openai server report score api cli)

foreach(folder IN LISTS SHOAL_FOLDERS)
  if(EXISTS ${PROJECT_SOURCE_DIR}/src/shoal/${folder}/CMakeLists.txt)
    add_subdirectory(src/shoal/${folder})
    shoal_folder_tests(${folder})
  endif()
endforeach()

shoal_programs(bench)
target_compile_options(machine_peak PRIVATE -O2)
if(SHOAL_TESTS)
  shoal_programs(tests/drivers)
endif()
if(SHOAL_FUZZ)
  shoal_programs(tests/fuzz shoal_test_support -fsanitize=fuzzer)
endif()
