add_executable(core_test native/main.cc native/core_test.cc native/iobuf_model_test.cc)
compile_as_one(core_test)
target_link_libraries(core_test PRIVATE tensorwire_core)

# A double of the CUDA driver, as it is today and as it was in 11.0, each in a folder of its own so that nothing loads it
# by accident; and an addon that plays another library in the process, on the double or on a real driver.
if(NODE_API_INCLUDE_DIRS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  foreach(double cuda_double cuda_double_11)
    string(REPLACE _ - folder ${double})
    add_library(${double} SHARED device/native/double.cc device/native/double_state.cc)
    set_target_properties(${double} PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/${folder})
    compile_as_one(${double})
    target_include_directories(${double} PRIVATE ${PROJECT_SOURCE_DIR}/native)
    target_link_libraries(${double} PRIVATE Threads::Threads)
  endforeach()
  target_compile_definitions(cuda_double_11 PRIVATE CUDA_DOUBLE_11_0)

  add_library(cuda_neighbour SHARED device/native/neighbour.cc)
  set_target_properties(cuda_neighbour PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(cuda_neighbour SYSTEM PRIVATE ${NODE_API_INCLUDE_DIRS})
  target_compile_definitions(cuda_neighbour PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
  target_link_libraries(cuda_neighbour PRIVATE tensorwire_core)

  # An RDMA peer that breaks the rules.
  add_library(raw_verbs SHARED rdma/native/raw_verbs.cc)
  set_target_properties(raw_verbs PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(raw_verbs SYSTEM PRIVATE ${NODE_API_INCLUDE_DIRS})
  target_compile_definitions(raw_verbs PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS NODE_ADDON_API_CPP_EXCEPTIONS_ALL)
  target_link_libraries(raw_verbs PRIVATE tensorwire_core)
endif()

# Our own programs on top of an installed brpc 1.17.0: the peers for interop tests.
if(BRPC_ROOT)
  # Not cached, so that pointing BRPC_ROOT elsewhere takes effect.
  unset(BRPC_LIBRARY CACHE)
  find_library(BRPC_LIBRARY brpc PATHS ${BRPC_ROOT}/lib ${BRPC_ROOT}/lib64 NO_DEFAULT_PATH)
  if(NOT BRPC_LIBRARY OR NOT EXISTS ${BRPC_ROOT}/include/brpc/server.h)
    message(FATAL_ERROR "BRPC_ROOT is ${BRPC_ROOT}, which lacks include/brpc/server.h or lib/libbrpc")
  endif()
  # npm puts its own protoc on the path, whose code does not fit the protobuf that brpc was built with.
  list(APPEND CMAKE_IGNORE_PATH ${PROJECT_SOURCE_DIR}/node_modules/.bin)
  find_package(Protobuf REQUIRED)
  find_package(OpenSSL REQUIRED)
  find_package(ZLIB REQUIRED)
  find_package(gflags REQUIRED)
  find_library(LEVELDB_LIBRARY leveldb)

  add_library(installed_brpc INTERFACE)
  target_include_directories(installed_brpc SYSTEM INTERFACE ${BRPC_ROOT}/include ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(installed_brpc INTERFACE ${BRPC_LIBRARY} protobuf::libprotobuf protobuf::libprotoc gflags
    ${LEVELDB_LIBRARY} OpenSSL::SSL ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})

  protobuf_generate_cpp(fluid_sources fluid_headers ${PROJECT_SOURCE_DIR}/proto/fluid.proto)
  set_source_files_properties(${fluid_sources} PROPERTIES COMPILE_OPTIONS -w)
  add_executable(fluid_peer
    interop/brpc/fluid_peer.cc interop/brpc/fluid_client.cc interop/brpc/fluid_server.cc ${fluid_sources})
  target_link_libraries(fluid_peer PRIVATE installed_brpc)

  set(Protobuf_IMPORT_DIRS ${PROJECT_SOURCE_DIR}/proto)
  protobuf_generate_cpp(info_sources info_headers ${PROJECT_SOURCE_DIR}/proto/tensorwire.proto)
  set_source_files_properties(${info_sources} PROPERTIES COMPILE_OPTIONS "-w;-O0")
  add_library(tensor_info STATIC ${info_sources})
  target_include_directories(tensor_info PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(tensor_info PUBLIC installed_brpc)

  protobuf_generate_cpp(matrix_sources matrix_headers interop/matrix/matrix.proto)
  set_source_files_properties(${matrix_sources} PROPERTIES COMPILE_OPTIONS "-w;-O0")
  add_executable(matrix_peer
    interop/brpc/matrix_peer.cc interop/brpc/matrix_client.cc interop/brpc/matrix_server.cc ${matrix_sources})
  target_link_libraries(matrix_peer PRIVATE tensor_info)

  protobuf_generate_cpp(pipe_sources pipe_headers ${PROJECT_SOURCE_DIR}/proto/tensorwire_pipe.proto)
  set_source_files_properties(${pipe_sources} PROPERTIES COMPILE_OPTIONS "-w;-O0")
  add_executable(pipe_peer interop/brpc/pipe_peer.cc ${pipe_sources})
  target_link_libraries(pipe_peer PRIVATE tensor_info)

  protobuf_generate_cpp(header_sources header_headers interop/brpc/header_peer.proto)
  set_source_files_properties(${header_sources} PROPERTIES COMPILE_OPTIONS "-w;-O0")
  add_executable(header_peer interop/brpc/header_peer.cc ${header_sources})
  target_link_libraries(header_peer PRIVATE tensor_info)
  # The oldest that the header promises.
  set_target_properties(header_peer PROPERTIES CXX_STANDARD 14)

  add_executable(header_test native/main.cc native/header_test.cc)
  target_link_libraries(header_test PRIVATE tensorwire_core tensor_info)

  set(BRPC_INCLUDE_DIR ${BRPC_ROOT}/include)
  add_subdirectory(${PROJECT_SOURCE_DIR}/examples/pull-model-cpp pull-model-cpp)

  add_executable(bridge_test native/main.cc native/bridge_test.cc)
  target_link_libraries(bridge_test PRIVATE tensorwire_core installed_brpc)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/bench/peers bench)
