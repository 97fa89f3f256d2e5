# Set CMAKE_PREFIX_PATH to brpc's prefix, unless the system has it.
cmake_minimum_required(VERSION 3.16)
project(pull_model LANGUAGES CXX)

set(TENSORWIRE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/../.. CACHE PATH "The tensorwire package, with include/ and proto/")

find_path(BRPC_INCLUDE_DIR brpc/channel.h)
find_library(BRPC_LIBRARY brpc)
find_library(GFLAGS_LIBRARY gflags)
find_library(LEVELDB_LIBRARY leveldb)
if(NOT BRPC_INCLUDE_DIR OR NOT BRPC_LIBRARY)
  message(FATAL_ERROR "brpc was not found; set CMAKE_PREFIX_PATH to the prefix that it is installed in")
endif()
find_package(Protobuf REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# protoc 3.12 to 3.14 need the flag for the store's `optional` fields.
set(protos ${TENSORWIRE_DIR}/proto/tensorwire.proto ${TENSORWIRE_DIR}/proto/tensorwire_store.proto)
set(generated tensorwire.pb.cc tensorwire_store.pb.cc)
add_custom_command(OUTPUT ${generated} DEPENDS ${protos} VERBATIM
  COMMAND protobuf::protoc --experimental_allow_proto3_optional -I${TENSORWIRE_DIR}/proto --cpp_out=. ${protos})

add_executable(pull_model pull_model.cc ${generated})
target_compile_features(pull_model PRIVATE cxx_std_14)
target_include_directories(pull_model PRIVATE ${TENSORWIRE_DIR}/include)
target_include_directories(pull_model SYSTEM PRIVATE ${BRPC_INCLUDE_DIR} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pull_model PRIVATE ${BRPC_LIBRARY} protobuf::libprotobuf protobuf::libprotoc ${GFLAGS_LIBRARY}
  ${LEVELDB_LIBRARY} OpenSSL::SSL ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
