# libshoal_parquet.so: the Parquet reader, built where Apache Arrow is found and loaded on first use.

set(SHOAL_ARROW_DIR "" CACHE PATH "The pyarrow package's folder, or the prefix of an Arrow installation")
shoal_wheel_folder(SHOAL_ARROW_DIR pyarrow pyarrow)

if(SHOAL_ARROW_DIR)
  # A wheel has only the versioned names, such as libarrow.so.2100.
  foreach(name parquet arrow)
    file(GLOB found ${SHOAL_ARROW_DIR}/lib${name}.so* ${SHOAL_ARROW_DIR}/lib/lib${name}.so*)
    if(NOT found OR NOT EXISTS ${SHOAL_ARROW_DIR}/include/parquet/arrow/reader.h)
      message(WARNING "No Arrow in SHOAL_ARROW_DIR (${SHOAL_ARROW_DIR}), so Parquet files cannot be read")
      return()
    endif()
    list(GET found 0 library)
    list(APPEND arrow_libraries ${library})
  endforeach()
else()
  find_package(Parquet 15 CONFIG QUIET)
  if(NOT TARGET Parquet::parquet_shared)
    return()
  endif()
  set(arrow_libraries Parquet::parquet_shared)
endif()

find_package(nlohmann_json REQUIRED)
add_library(shoal_parquet MODULE parquet_file.cpp)
target_include_directories(shoal_parquet PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(SHOAL_ARROW_DIR)
  target_include_directories(shoal_parquet SYSTEM PRIVATE ${SHOAL_ARROW_DIR}/include)
endif()
target_link_libraries(shoal_parquet PRIVATE nlohmann_json::nlohmann_json ${arrow_libraries})
set_target_properties(shoal_parquet PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  install(TARGETS shoal_parquet DESTINATION shoal COMPONENT wheel)
  # The wheel carries Arrow's libraries.
  file(GLOB notices ${SHOAL_ARROW_DIR}-*.dist-info/licenses/*.txt)
  install(FILES ${notices} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/arrow COMPONENT wheel)
endif()
