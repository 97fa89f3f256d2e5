cmake_minimum_required(VERSION 3.16)
project(tensorwire LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion)
# The addon and the programs land in one folder, whatever the generator.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/Release)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/Release)

set(TENSORWIRE_SANITIZE "" CACHE STRING "The sanitizers to build with: address,undefined or thread")
if(TENSORWIRE_SANITIZE)
  add_compile_options(-fsanitize=${TENSORWIRE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TENSORWIRE_SANITIZE})
  # Node exports its own copies of inline functions, such as shared_ptr's release, whose atomics no sanitizer sees.
  if(NOT APPLE)
    add_link_options(-Wl,-Bsymbolic-functions)
  endif()
endif()

option(TENSORWIRE_PORTABLE "Build an addon that needs no C++ runtime from the system" OFF)

find_package(Threads REQUIRED)

# Compiles each target's files as one, since most of a file's time goes to the headers that they all include. A name in
# an anonymous namespace must therefore be unique in its target. scripts/lint.js still compiles each file by itself.
function(compile_as_one)
  set_target_properties(${ARGN} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# The core has no Node in it, so that sanitizers can run it alone.
file(GLOB core_sources CONFIGURE_DEPENDS native/core/*.cc native/cuda/*.cc)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  file(GLOB linux_sources CONFIGURE_DEPENDS native/shm/*.cc native/rdma/*.cc)
endif()
add_library(tensorwire_core STATIC ${core_sources} ${linux_sources})
compile_as_one(tensorwire_core)
target_include_directories(tensorwire_core PUBLIC native)
target_link_libraries(tensorwire_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# scripts/cmake.js defines NODE_API_INCLUDE_DIRS and UV_INCLUDE_DIR.
if(NODE_API_INCLUDE_DIRS)
  # Node itself supplies the napi_ and uv_ functions.
  if(APPLE)
    add_link_options(-undefined dynamic_lookup)
  endif()
  file(GLOB addon_sources CONFIGURE_DEPENDS native/addon/*.cc)
  add_library(tensorwire SHARED ${addon_sources})
  compile_as_one(tensorwire)
  set_target_properties(tensorwire PROPERTIES PREFIX "" SUFFIX ".node")
  target_include_directories(tensorwire SYSTEM PRIVATE ${NODE_API_INCLUDE_DIRS} ${UV_INCLUDE_DIR})
  target_compile_definitions(tensorwire PRIVATE
    BUILDING_NODE_EXTENSION NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS
    NODE_ADDON_API_DISABLE_DEPRECATED NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS)
  target_link_libraries(tensorwire PRIVATE tensorwire_core)
  if(NOT APPLE)
    # Node unloads an addon with the last worker that used it, which would strand the pool's memory.
    target_link_options(tensorwire PRIVATE -Wl,-z,nodelete)
  endif()
  if(TENSORWIRE_PORTABLE)
    # Only Node's two entry points are exported, so that our libstdc++ and the process's cannot bind to each other.
    set(exports ${CMAKE_BINARY_DIR}/exports.map)
    file(GENERATE OUTPUT ${exports}
      CONTENT "{ global: napi_register_module_v1; node_api_module_get_api_version_v1; local: *; };\n")
    target_link_options(tensorwire PRIVATE
      -static-libstdc++ -static-libgcc -Wl,--version-script=${exports} -Wl,--gc-sections -Wl,--strip-debug)
  endif()
endif()

# A packed tarball has no tests.
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/test/CMakeLists.txt)
  add_subdirectory(test)
endif()
