find_package(rapidcheck REQUIRED)

add_library(shoal_test_support STATIC faulty_files.cpp files.cpp)
target_include_directories(shoal_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(shoal_test_support PRIVATE SHOAL_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(shoal_test_support PUBLIC shoal_base GTest::gtest_main rapidcheck)
