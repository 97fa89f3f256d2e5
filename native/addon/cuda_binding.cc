// GPUs for JavaScript. src/core/device/native.ts declares each function's signature.
#include <algorithm>
#include <cstring>
#include <utility>

#include "addon/binding.h"
#include "addon/completion_queue.h"
#include "addon/js_memory.h"
#include "cuda/copies.h"

namespace tensorwire::addon {
namespace {

using cuda::Gpu;
// Empty once JavaScript has disposed of it.
using MemorySlot = std::shared_ptr<cuda::Memory>;

const MemorySlot& memory_arg(const Napi::Value& value) {
  const auto& slot = handle_arg<MemorySlot>(value);
  if (!slot) throw Environment::of(value.Env())->error("BUFFER_DETACHED", "the device memory was disposed");
  return slot;
}

cuda::DeviceRange range_args(Args args, size_t index) {
  return {memory_arg(args[index]), size_arg(args[index + 1])};
}

uint64_t address_arg(const Napi::Value& value) {
  bool lossless = false;
  return value.As<Napi::BigInt>().Uint64Value(&lossless);
}

// The collector is told of the size, so that forgotten tensors are collected before the GPU is full.
void account(napi_env env, const MemorySlot& memory, int64_t sign) {
  int64_t total = 0;
  if (memory) napi_adjust_external_memory(env, sign * static_cast<int64_t>(memory->size()), &total);
}

Napi::Value handle_for(Args args, MemorySlot memory) {
  account(args.Env(), memory, 1);
  return Napi::External<MemorySlot>::New(args.Env(), new MemorySlot(std::move(memory)),
                                         [](Napi::Env env, MemorySlot* dropped) {
                                           account(env, *dropped, -1);
                                           delete dropped;
                                         });
}

// The first argument is the token to report. With 0 nobody is waiting, so a failure poisons `target`.
void submit(Args args, Gpu& gpu, Gpu::Work work, const MemorySlot& target = nullptr) {
  const double token = args[0].As<Napi::Number>();
  gpu.submit(std::move(work), [completions = Environment::of(args.Env())->completions, token,
                               weak = std::weak_ptr(target)](const std::optional<cuda::DriverError>& error) {
    if (token == 0) {
      if (const MemorySlot memory = error ? weak.lock() : nullptr; memory && error) memory->poison(*error);
    } else if (error) {
      completions->post(token, CompletionQueue::Failure{code_of(*error), error->what()});
    } else {
      completions->post(token);
    }
  });
}

Napi::Value open(Args args) {
  const int count = Gpu::count();
  auto& completions = Environment::of(args.Env())->completions;
  if (!completions) completions = CompletionQueue::open(args.Env(), args[0].As<Napi::Function>());
  Napi::Array gpus = Napi::Array::New(args.Env());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Napi::Object facts = Napi::Object::New(args.Env());
    facts.Set("name", Gpu::at(ordinal).name());
    const auto& uuid = Gpu::at(ordinal).uuid().bytes;
    facts.Set("uuid", Napi::Buffer<char>::Copy(args.Env(), uuid.data(), uuid.size()));
    facts.Set("totalMemory", number(args, Gpu::at(ordinal).total_memory()));
    gpus.Set(static_cast<uint32_t>(ordinal), facts);
  }
  return gpus;
}

Napi::Value failure(Args args) {
  const auto& environment = Environment::of(args.Env());
  return environment
      ->error(environment->completions->failure().code, environment->completions->failure().text.c_str())
      .Value();
}

void keep_alive(Args args) { Environment::of(args.Env())->completions->keep_alive(args[0].ToBoolean()); }

Napi::Value cuda_allocate(Args args) {
  const auto space = args[2].ToBoolean() ? cuda::Space::kPinned : cuda::Space::kDevice;
  const auto memory =
      std::make_shared<cuda::PooledMemory>(Gpu::at(int_arg(args[0])), size_arg(args[1]), space);
  if (args[3].ToBoolean()) memory->allocate_now();
  return handle_for(args, memory);
}

Napi::Value wrap(Args args) {
  const double token = args[4].As<Napi::Number>();
  Holder owner(nullptr, [completions = Environment::of(args.Env())->completions, token](const void*) {
    completions->post(token);
  });
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a handle that only the driver looks into
  auto* stream = reinterpret_cast<cuda::CUstream>(address_arg(args[3]));
  return handle_for(args,
                    std::make_shared<cuda::ForeignMemory>(Gpu::at(int_arg(args[0])), address_arg(args[1]),
                                                          size_arg(args[2]), stream, std::move(owner)));
}

Napi::Value import_memory(Args args) {
  cuda::Memory::Export source{{}, size_arg(args[2])};
  const std::span<uint8_t> handle = bytes_of(args.Env(), args[1]);
  std::copy_n(handle.begin(), std::min(handle.size(), source.handle.bytes.size()),
              source.handle.bytes.begin());
  return handle_for(
      args, std::make_shared<cuda::ImportedMemory>(Gpu::at(int_arg(args[0])), source, size_arg(args[3])));
}

void dispose_memory(Args args) {
  account(args.Env(), std::exchange(handle_arg<MemorySlot>(args[0]), nullptr), -1);
}

Napi::Value address(Args args) {
  return Napi::BigInt::New(args.Env(), static_cast<uint64_t>(memory_arg(args[0])->address()));
}

Napi::Value expose_pinned(Args args) {
  const MemorySlot& memory = memory_arg(args[0]);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pinned memory has one address on the host and the device
  return expose(args.Env(), {reinterpret_cast<uint8_t*>(memory->address()), memory->size()}, memory);
}

void acquire(Args args) {
  const MemorySlot& memory = memory_arg(args[1]);
  submit(args, memory->gpu(), [memory](cuda::CUstream) { memory->acquire(memory->gpu()); });
}

void zero(Args args) {
  const MemorySlot& memory = memory_arg(args[1]);
  submit(args, memory->gpu(), cuda::zeroing(memory), memory);
}

// Memory that JavaScript could take away is copied now.
void upload(Args args) {
  cuda::HostRange from{bytes_of(args.Env(), args[1]), holder_of(args.Env(), args[1])};
  if (!from.holder && !from.bytes.empty()) {
    const auto copy = std::make_shared<PoolBlock>(from.bytes.size(), Pool::Contents::kAny);
    std::memcpy(copy->locate(), from.bytes.data(), from.bytes.size());
    from = {{copy->locate(), from.bytes.size()}, copy};
  }
  const cuda::DeviceRange to = range_args(args, 2);
  submit(args, to.memory->gpu(), cuda::uploading(from, to), to.memory);
}

void copy(Args args) {
  const cuda::DeviceRange to = range_args(args, 3);
  submit(args, to.memory->gpu(), cuda::copying(range_args(args, 1), to, size_arg(args[5])), to.memory);
}

Napi::Value find_run(Args args) {
  const cuda::DeviceRun run =
      cuda::device_run(handle_arg<IOBuf>(args[0]), size_arg(args[1]), size_arg(args[2]));
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("size", number(args, run.size));
  result.Set("ordinal", run.gpu == nullptr ? 0 : run.gpu->ordinal());
  return result;
}

void download(Args args) {
  const IOBuf& source = handle_arg<IOBuf>(args[1]);
  const cuda::HostRange to{bytes_of(args.Env(), args[3]), holder_of(args.Env(), args[3])};
  const cuda::DeviceRun run = cuda::device_run(source, size_arg(args[2]), to.bytes.size());
  if (!to.holder || run.gpu == nullptr || run.size != to.bytes.size()) throw MemoryGone(to.bytes.size());
  submit(args, *run.gpu, cuda::downloading(source, size_arg(args[2]), to));
}

void make_export(Args args) {
  const MemorySlot& memory = memory_arg(args[1]);
  submit(args, memory->gpu(), [memory](cuda::CUstream stream) { memory->make_export(stream); });
}

Napi::Value exported(Args args) {
  const cuda::Memory::Export made = memory_arg(args[0])->exported();
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("handle",
             Napi::Buffer<char>::Copy(args.Env(), made.handle.bytes.data(), made.handle.bytes.size()));
  result.Set("offset", number(args, made.offset));
  return result;
}

Napi::Value append(Args args) {
  const auto [memory, offset] = range_args(args, 1);
  const size_t start = std::min(offset, memory->size());
  auto& out = handle_arg<IOBuf>(args[0]);
  out.append_block({std::make_shared<cuda::DeviceBlock>(memory), start,
                    std::min(size_arg(args[3]), memory->size() - start)});
  return number(args, out.size());
}

void cuda_set_pool_limit(Args args) {
  Gpu::at(int_arg(args[0])).pool(cuda::Space::kDevice).set_limit(size_arg(args[1]));
}

Napi::Value cuda_stats(Args args) {
  size_t pooled = 0;
  for (Gpu* gpu : Gpu::in_use()) pooled += gpu->pool(cuda::Space::kDevice).pooled_bytes();
  Napi::Object result = Napi::Object::New(args.Env());
  result.Set("deviceBytes", number(args, cuda::PooledMemory::live_bytes()));
  result.Set("pooledDeviceBytes", number(args, pooled));
  return result;
}

}  // namespace

void define_cuda(Napi::Object exports) {
  define<open>(exports, "cudaOpen");
  define<failure>(exports, "cudaFailure");
  define<keep_alive>(exports, "cudaKeepAlive");
  define<cuda_allocate>(exports, "cudaAllocate");
  define<wrap>(exports, "cudaWrap");
  define<import_memory>(exports, "cudaImport");
  define<dispose_memory>(exports, "cudaDispose");
  define<address>(exports, "cudaAddress");
  define<expose_pinned>(exports, "cudaExpose");
  define<acquire>(exports, "cudaAcquire");
  define<zero>(exports, "cudaZero");
  define<upload>(exports, "cudaUpload");
  define<copy>(exports, "cudaCopy");
  define<find_run>(exports, "cudaRun");
  define<download>(exports, "cudaDownload");
  define<make_export>(exports, "cudaExport");
  define<exported>(exports, "cudaExported");
  define<append>(exports, "iobufAppendDevice");
  define<cuda_set_pool_limit>(exports, "cudaSetPoolLimit");
  define<cuda_stats>(exports, "cudaStats");
}

}  // namespace tensorwire::addon
