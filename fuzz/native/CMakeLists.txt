# The libFuzzer programs, and the addon that lends libFuzzer to JavaScript. fuzz/engine/setup.js configures this.
cmake_minimum_required(VERSION 3.16)
project(tensorwire_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
add_compile_options(-O1 -gline-tables-only -Wall -Wextra)

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir
  OUTPUT_VARIABLE runtime_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(LIBFUZZER NAMES clang_rt.fuzzer_no_main clang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR}
  PATHS ${runtime_dir} NO_DEFAULT_PATH)
if(NOT LIBFUZZER)
  message(FATAL_ERROR "${runtime_dir} has no libFuzzer (Debian: apt install libclang-rt-dev)")
endif()

add_library(driver MODULE driver.cc)
set_target_properties(driver PROPERTIES PREFIX "" SUFFIX ".node")
target_include_directories(driver SYSTEM PRIVATE ${NODE_API_INCLUDE_DIRS})
target_compile_definitions(driver PRIVATE NAPI_VERSION=8 NAPI_CPP_EXCEPTIONS)
target_link_libraries(driver PRIVATE ${LIBFUZZER})

set(native ${CMAKE_CURRENT_SOURCE_DIR}/../../native)
file(GLOB sources CONFIGURE_DEPENDS ${native}/core/*.cc ${native}/shm/*.cc)
list(FILTER sources EXCLUDE REGEX "socket\\.cc$")
add_library(subject STATIC ${sources})
target_include_directories(subject PUBLIC ${native})
target_compile_options(subject PUBLIC -fsanitize=address,undefined -fno-sanitize-recover=all
  PRIVATE -fsanitize=fuzzer-no-link)
target_link_options(subject PUBLIC -fsanitize=address,undefined,fuzzer)

foreach(name ring iobuf)
  add_executable(${name} ${name}_fuzzer.cc)
  target_link_libraries(${name} PRIVATE subject)
endforeach()
