cmake_minimum_required(VERSION 3.22)
project(app CXX)

find_package(weft 0.1 REQUIRED)
add_executable(app main.cc)
target_link_libraries(app PRIVATE weft::weft)
