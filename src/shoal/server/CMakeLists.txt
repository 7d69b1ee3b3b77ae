find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)

# A page becomes one string literal: each @NAME@ in its HTML stands for the file page/NAME.
file(GLOB page_files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/page CONFIGURE_DEPENDS page/*)
foreach(name IN LISTS page_files)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} ${name})
endforeach()
string(CONFIGURE "${page.html}" page @ONLY)
file(CONFIGURE OUTPUT chat_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
string(CONFIGURE "${dashboard.html}" page @ONLY)
file(CONFIGURE OUTPUT dashboard_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

shoal_library(server PUBLIC shoal_serving PRIVATE Boost::headers OpenSSL::Crypto Threads::Threads)
target_include_directories(shoal_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
