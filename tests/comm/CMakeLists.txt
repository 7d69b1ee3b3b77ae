get_target_property(used shoal_comm LINK_LIBRARIES)
if(gloo IN_LIST used)
  target_compile_definitions(comm_tests PRIVATE SHOAL_HAS_GLOO)
endif()
