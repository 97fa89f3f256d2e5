#include "core/bulk_copy.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace tensorwire {

void bulk_copy(uint8_t* to, const uint8_t* from, size_t count) {
  size_t done = 0;
#if defined(__x86_64__)
  // Whole cache lines only, since part of one would have to be read first.
  constexpr size_t kLine = 64;
  done = std::min(count, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; count - done >= kLine; done += kLine) {
    for (size_t at = done; at < done + kLine; at += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, count - done);
}

}  // namespace tensorwire
