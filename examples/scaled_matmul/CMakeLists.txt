cmake_minimum_required(VERSION 3.25)
project(fuse_scaled_matmul LANGUAGES CXX)

find_package(graft 0.1 REQUIRED)
add_executable(fuse_scaled_matmul surgeon.cc)
target_link_libraries(fuse_scaled_matmul PRIVATE graft::graft)
