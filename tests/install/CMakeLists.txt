cmake_minimum_required(VERSION 3.13)
project(train C)

find_package(ferry 999 QUIET)
if(ferry_FOUND)
  message(FATAL_ERROR "Ferry ${ferry_VERSION} claims to serve version 999")
endif()
find_package(ferry 1.0 REQUIRED)
find_package(ferry REQUIRED)

add_executable(shared train.c)
target_link_libraries(shared PRIVATE ferry::ferry)
add_executable(static train.c)
target_link_libraries(static PRIVATE ferry::static)
