// Another library in the process: it has memory and a stream of its own in GPU 0's primary context. It also
// loads and steers the double, and times the driver's own copy for the benchmark.
#include <dlfcn.h>
#include <napi.h>

#include <chrono>
#include <stdexcept>

#include "cuda/gpu.h"

// NOLINTBEGIN(performance-no-int-to-ptr): streams cross into JavaScript as integers
namespace tensorwire::cuda {
namespace {

using Args = const Napi::CallbackInfo&;

void* the_double = nullptr;

template <typename Function>
Function* in_double(const char* name) {
  return reinterpret_cast<Function*>(dlsym(the_double, name));
}

std::string text_arg(Args args) { return args[0].As<Napi::String>(); }
size_t size_of(const Napi::Value& value) {
  return static_cast<size_t>(value.As<Napi::Number>().Int64Value());
}

uint64_t address_of(const Napi::Value& value) {
  bool lossless = false;
  return value.As<Napi::BigInt>().Uint64Value(&lossless);
}

// Once this is loaded, it is what the name libcuda.so.1 gives.
void load_double(Args args) {
  the_double = dlopen(text_arg(args).c_str(), RTLD_NOW);
  if (the_double == nullptr) throw std::runtime_error(dlerror());
}

void set(Args args) {
  in_double<void(const char*, int64_t)>("double_set")(text_arg(args).c_str(),
                                                      args[1].As<Napi::Number>().Int64Value());
}

Napi::Value get(Args args) {
  const int64_t value = in_double<int64_t(const char*)>("double_get")(text_arg(args).c_str());
  return Napi::Number::New(args.Env(), static_cast<double>(value));
}

Napi::Value take_violations(Args args) {
  return Napi::String::New(args.Env(), in_double<const char*()>("double_take_violations")());
}

Napi::Value allocate(Args args) {
  const Gpu::Current current(Gpu::at(0));
  CUdeviceptr address = 0;
  TENSORWIRE_CUDA(cuMemAlloc, &address, size_of(args[0]));
  return Napi::BigInt::New(args.Env(), static_cast<uint64_t>(address));
}

Napi::Value new_stream(Args args) {
  const Gpu::Current current(Gpu::at(0));
  CUstream stream = nullptr;
  TENSORWIRE_CUDA(cuStreamCreate, &stream, kStreamNonBlocking);
  return Napi::BigInt::New(args.Env(), reinterpret_cast<uint64_t>(stream));
}

// fill(address, byte, size, stream), which is only queued.
void fill(Args args) {
  const Gpu::Current current(Gpu::at(0));
  TENSORWIRE_CUDA(cuMemsetD8Async, address_of(args[0]), static_cast<unsigned char>(size_of(args[1])),
                  size_of(args[2]), reinterpret_cast<CUstream>(address_of(args[3])));
}

// bareCopies(size, count): the seconds that copies from pinned memory take, each awaited by spinning.
Napi::Value bare_copies(Args args) {
  const Gpu::Current current(Gpu::at(0));
  const size_t size = size_of(args[0]);
  void* host = nullptr;
  CUdeviceptr device = 0;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  TENSORWIRE_CUDA(cuMemHostAlloc, &host, size, kHostAllocPortable);
  TENSORWIRE_CUDA(cuMemAlloc, &device, size);
  TENSORWIRE_CUDA(cuStreamCreate, &stream, kStreamNonBlocking);
  TENSORWIRE_CUDA(cuEventCreate, &event, kEventDisableTiming);
  const auto copy = [&] {
    TENSORWIRE_CUDA(cuMemcpyHtoDAsync, device, host, size, stream);
    TENSORWIRE_CUDA(cuEventRecord, event, stream);
    TENSORWIRE_CUDA(cuEventSynchronize, event);
  };
  copy();
  const auto start = std::chrono::steady_clock::now();
  for (size_t count = size_of(args[1]); count > 0; --count) copy();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  TENSORWIRE_CUDA(cuMemFree, device);
  TENSORWIRE_CUDA(cuMemFreeHost, host);
  return Napi::Number::New(args.Env(), taken.count());
}

Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  exports.Set("loadDouble", Napi::Function::New(env, load_double));
  exports.Set("set", Napi::Function::New(env, set));
  exports.Set("get", Napi::Function::New(env, get));
  exports.Set("takeViolations", Napi::Function::New(env, take_violations));
  exports.Set("allocate", Napi::Function::New(env, allocate));
  exports.Set("newStream", Napi::Function::New(env, new_stream));
  exports.Set("fill", Napi::Function::New(env, fill));
  exports.Set("bareCopies", Napi::Function::New(env, bare_copies));
  return exports;
}

}  // namespace

NODE_API_MODULE(cuda_neighbour, initialise)

}  // namespace tensorwire::cuda
// NOLINTEND(performance-no-int-to-ptr)
