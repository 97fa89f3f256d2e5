#include "core/crc32c.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define TENSORWIRE_CRC_TARGET __attribute__((target("sse4.2")))
#elif defined(__AARCH64EL__) && defined(__linux__)
#include <sys/auxv.h>
#define TENSORWIRE_CRC_TARGET
#endif

#if defined(TENSORWIRE_CRC_TARGET)
#include <cstddef>
#include <cstring>

namespace tensorwire {
namespace {

#if defined(__x86_64__)
bool has_instruction() { return __builtin_cpu_supports("sse4.2"); }

TENSORWIRE_CRC_TARGET uint64_t add_word(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }

TENSORWIRE_CRC_TARGET uint32_t add_byte(uint32_t crc, uint8_t byte) { return _mm_crc32_u8(crc, byte); }
#else
// The instructions are optional in ARMv8.0. They are in assembly because GCC and Clang enable them
// differently.
bool has_instruction() { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }

uint64_t add_word(uint64_t crc, uint64_t word) {
  asm(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}

uint32_t add_byte(uint32_t crc, uint8_t byte) {
  asm(".arch_extension crc\n\tcrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(byte));
  return crc;
}
#endif

// The instruction takes up to three cycles and can start every cycle, so three runs of this length go side by
// side.
constexpr size_t kLane = 8192;

// Polynomials over GF(2), with x^0 in the top bit.
constexpr uint32_t kCastagnoli = 0x82f63b78;
constexpr uint32_t kOne = 0x80000000;

constexpr uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (; a != 0; a <<= 1) {
    product ^= (a & kOne) != 0 ? b : 0;
    b = (b >> 1) ^ ((b & 1) != 0 ? kCastagnoli : 0);
  }
  return product;
}

// x^(8 * kLane). Multiplying a CRC by it has the effect of a lane of zeros.
constexpr uint32_t kSkipLane = [] {
  uint32_t power = kOne >> 8;
  for (size_t bytes = 1; bytes < kLane; bytes *= 2) power = multiply(power, power);
  return power;
}();

uint64_t word_at(const uint8_t* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

}  // namespace

bool has_crc32c() { return has_instruction(); }

TENSORWIRE_CRC_TARGET uint32_t crc32c(std::span<const uint8_t> bytes, uint32_t crc) {
  uint64_t first = ~crc;
  for (; bytes.size() >= 3 * kLane; bytes = bytes.subspan(3 * kLane)) {
    uint64_t second = 0;
    uint64_t third = 0;
    for (const uint8_t* at = bytes.data(); at < bytes.data() + kLane; at += 8) {
      first = add_word(first, word_at(at));
      second = add_word(second, word_at(at + kLane));
      third = add_word(third, word_at(at + 2 * kLane));
    }
    second ^= multiply(kSkipLane, static_cast<uint32_t>(first));
    first = third ^ multiply(kSkipLane, static_cast<uint32_t>(second));
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) first = add_word(first, word_at(bytes.data()));
  auto state = static_cast<uint32_t>(first);
  for (const uint8_t byte : bytes) state = add_byte(state, byte);
  return ~state;
}

}  // namespace tensorwire
#else
#include <stdexcept>

bool tensorwire::has_crc32c() { return false; }

uint32_t tensorwire::crc32c(std::span<const uint8_t> /*bytes*/, uint32_t /*crc*/) {
  throw std::out_of_range("this processor has no CRC-32C instruction that we use");
}
#endif
