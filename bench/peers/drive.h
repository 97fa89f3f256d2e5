// The steps of drive.js, for the peers in C++.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <random>
#include <string>
#include <vector>

namespace bench {

using Clock = std::chrono::steady_clock;
// The seconds that each call took.
using Latencies = std::vector<double>;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

inline void require(bool condition, const char* problem) {
  if (condition) return;
  std::cerr << problem << std::endl;
  std::_Exit(1);
}

inline std::vector<char> random_bytes(size_t size) {
  std::vector<char> bytes(size);
  std::minstd_rand random(std::random_device{}());
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// Answers each line of the input. `repeat` makes calls for that many seconds.
inline void drive(const std::function<Latencies(double)>& repeat) {
  std::cout << "ready" << std::endl;
  for (double seconds = 0; std::cin >> seconds;) {
    const Clock::time_point start = Clock::now();
    Latencies all = repeat(seconds);
    const double elapsed = seconds_since(start);
    std::sort(all.begin(), all.end());
    std::cout << all.size() << " " << elapsed << " " << 1e6 * all[all.size() * 99 / 100] << std::endl;
  }
}

}  // namespace bench
