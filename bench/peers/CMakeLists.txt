# The benchmark's peers in C++. test/CMakeLists.txt has found brpc.
add_executable(socket_loop socket_loop.cc)

if(BRPC_ROOT)
  # Its own copy of the layout's code, since that of the tests is not optimized.
  protobuf_generate_cpp(bench_sources bench_headers bench.proto ${PROJECT_SOURCE_DIR}/proto/tensorwire.proto)
  set_source_files_properties(${bench_sources} PROPERTIES COMPILE_OPTIONS -w)
  add_library(brpc_bench_objects OBJECT brpc.cc ${bench_sources})
  target_include_directories(brpc_bench_objects SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(brpc_bench_objects PUBLIC installed_brpc)

  add_executable(brpc_bench)
  target_link_libraries(brpc_bench PRIVATE brpc_bench_objects)

  find_library(TCMALLOC_LIBRARY NAMES tcmalloc_minimal tcmalloc)
  if(TCMALLOC_LIBRARY)
    add_executable(brpc_bench_tcmalloc)
    target_link_libraries(brpc_bench_tcmalloc PRIVATE brpc_bench_objects -Wl,--no-as-needed ${TCMALLOC_LIBRARY})
  endif()
endif()
