# find_package(shoal) gives the target shoal::shoal.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
include(${CMAKE_CURRENT_LIST_DIR}/shoal-targets.cmake)
