find_package(Boost 1.81 REQUIRED)
find_package(OpenSSL REQUIRED)

# The chat page becomes a string literal.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS chat.html)
file(READ chat.html page)
file(CONFIGURE OUTPUT chat_page.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)

shoal_library(server PUBLIC shoal_openai PRIVATE Boost::headers OpenSSL::Crypto Threads::Threads)
target_include_directories(shoal_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
