// The pool, its counters and checksums for JavaScript. src/core/buffer/native.ts declares each function's
// signature.
#include <algorithm>

#include "addon/binding.h"
#include "addon/js_memory.h"
#include "core/bulk_copy.h"
#include "core/crc32c.h"
#include "core/iobuf.h"

namespace tensorwire::addon {
namespace {

Napi::Value allocate(Args args) {
  const auto contents = static_cast<Pool::Contents>(int_arg(args[1]));
  const auto block = std::make_shared<PoolBlock>(size_arg(args[0]), contents);
  return expose(args.Env(), {block->locate(), block->size()}, block);
}

void dispose_buffer(Args args) { dispose(args.Env(), args[0]); }

void detach_buffer(Args args) { Environment::of(args.Env())->detach(args[0]); }

void copy_past_cache(Args args) {
  const std::span<uint8_t> to = bytes_of(args.Env(), args[0]);
  const std::span<uint8_t> from = bytes_of(args.Env(), args[2]);
  const size_t at = std::min(to.size(), size_arg(args[1]));
  bulk_copy(to.data() + at, from.data(), std::min(from.size(), to.size() - at));
}

void set_pool_limit(Args args) { Pool::shared().set_limit(size_arg(args[0])); }

Napi::Value checksum(Args args) {
  return number(args, crc32c(bytes_of(args.Env(), args[0]), args[1].As<Napi::Number>().Uint32Value()));
}

Napi::Value stats(Args args) {
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("liveBlocks", number(args, Block::live_count()));
  result.Set("liveBytes", number(args, PoolBlock::live_bytes()));
  result.Set("pooledBytes", number(args, Pool::shared().pooled_bytes()));
  result.Set("poolLimit", number(args, Pool::shared().limit()));
  result.Set("bytesCopied", number(args, bytes_copied()));
  return result;
}

}  // namespace

void define_memory(Napi::Object exports) {
  define<allocate>(exports, "allocate");
  define<dispose_buffer>(exports, "dispose");
  define<detach_buffer>(exports, "detach");
  define<copy_past_cache>(exports, "copyPastCache");
  define<set_pool_limit>(exports, "setPoolLimit");
  define<stats>(exports, "stats");
  if (has_crc32c()) define<checksum>(exports, "crc32c");
}

}  // namespace tensorwire::addon
