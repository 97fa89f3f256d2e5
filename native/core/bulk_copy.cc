#include "core/bulk_copy.h"

#include <algorithm>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tensorwire {
namespace {

#if defined(__x86_64__)
constexpr size_t kLine = 64;
constexpr size_t kStep = 2 * kLine;
constexpr size_t kPrefetchDistance = 1024;

// Splits the range into `kStreams` parts and takes a step in each in turn, since a core keeps more misses in
// flight that way. They are written through the cache if `kCached`, and otherwise past it.
template <size_t kStreams, bool kCached>
__attribute__((target("avx2,prfchw"))) void copy_streams(uint8_t* to, const uint8_t* from, size_t count) {
  // Whole cache lines only, since part of one would have to be read first.
  const size_t head = std::min(count, -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t length = (count - head) / (kStreams * kStep) * kStep;
  const size_t tail = head + kStreams * length;
  std::memcpy(to, from, head);
  for (size_t done = 0; done < length; done += kStep) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < kStreams; ++stream) {
#pragma GCC unroll 4
      for (size_t part = 0; part < kStep; part += sizeof(__m256i)) {
        const size_t at = head + stream * length + done + part;
        if (kCached && part % kLine == 0 && done + kPrefetchDistance < length)
          __builtin_prefetch(to + at + kPrefetchDistance, 1);
        const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
        auto* target = reinterpret_cast<__m256i*>(to + at);
        kCached ? _mm256_store_si256(target, bytes) : _mm256_stream_si256(target, bytes);
      }
    }
  }
  _mm_sfence();
  std::memcpy(to + tail, from + tail, count - tail);
}
#endif

// An Intel core is bound by its misses in flight, and shares a cache with the others. AMD's cores may share
// none, and then taking a line from another is slower than reading memory.
template <size_t kStreamsOnIntel, bool kCachedOnIntel>
void copy(uint8_t* to, const uint8_t* from, size_t count) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    return __builtin_cpu_is("intel") ? copy_streams<kStreamsOnIntel, kCachedOnIntel>(to, from, count)
                                     : copy_streams<1, false>(to, from, count);
  }
#endif
  std::memcpy(to, from, count);
}

}  // namespace

void bulk_copy(uint8_t* to, const uint8_t* from, size_t count) { copy<4, false>(to, from, count); }

void bulk_copy_across(uint8_t* to, const uint8_t* from, size_t count) { copy<2, true>(to, from, count); }

}  // namespace tensorwire
