// The least that a test program needs. test/native/core.test.js lists the cases and runs each in a process.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/iobuf.h"

namespace check {

inline std::map<std::string, void (*)()>& cases() {
  static std::map<std::string, void (*)()> all;
  return all;
}

inline void that(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, text);
  std::_Exit(1);
}

template <typename Error, typename Action>
bool throws(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

inline std::vector<uint8_t> contents(const tensorwire::IOBuf& buf) {
  std::vector<uint8_t> bytes(buf.size());
  buf.copy_to(bytes);
  return bytes;
}

}  // namespace check

// brpc's logging has a macro of this name.
#undef CHECK
#define CHECK(...) check::that((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define TEST(name)                                                             \
  static void name();                                                          \
  static const bool name##_added = check::cases().emplace(#name, name).second; \
  static void name()
