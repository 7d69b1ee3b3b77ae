# The linker may pick any copy of a shared function, so one compiled for AVX could end up running on a CPU
# without it. Those objects must define only their tables.
list(FILTER OBJECTS INCLUDE REGEX "/kernels/avx")
if(NOT OBJECTS)
  message(FATAL_ERROR "found no AVX objects to check")
endif()
foreach(object IN LISTS OBJECTS)
  execute_process(COMMAND ${NM} --defined-only --extern-only --demangle ${object}
    OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
  if(NOT symbols MATCHES "kAvx[0-9A-Za-z]+Kernels")
    message(FATAL_ERROR "${object} lacks its table of kernels:\n${symbols}")
  endif()
  if(symbols MATCHES "[0-9a-f]+ [TWi] [^\n]*")
    message(FATAL_ERROR "${object} shares a function: ${CMAKE_MATCH_0}")
  endif()
endforeach()
