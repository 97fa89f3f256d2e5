// libFuzzer for JavaScript. libFuzzer wants to own the loop, and a target that uses sockets has to return to
// Node's. So libFuzzer runs on a stack of its own in the same thread, and each callback switches to
// JavaScript.
#include <napi.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

extern "C" {
int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*callback)(const uint8_t*, size_t));
size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
// NOLINTBEGIN(bugprone-reserved-identifier): libFuzzer's names
void __sanitizer_cov_8bit_counters_init(uint8_t* start, uint8_t* end);
void __sanitizer_cov_pcs_init(const uintptr_t* start, const uintptr_t* end);
// NOLINTEND(bugprone-reserved-identifier)
}

namespace {

using Bytes = Napi::Buffer<uint8_t>;

constexpr size_t kCounters = 1 << 15;

std::array<uint8_t, kCounters> counters;
// An address and flags for each counter. libFuzzer counts edges only if it has these.
std::array<uintptr_t, 2 * kCounters> addresses;
alignas(16) std::array<char, 8 << 20> stack;
ucontext_t fuzzer;
ucontext_t script;
std::vector<std::string> arguments;

// What libFuzzer waits for: a run of these bytes, or a mutation of them if there is a place for one.
struct Request {
  const uint8_t* data = nullptr;
  size_t size = 0;
  uint8_t* mutated = nullptr;
  size_t max_size = 0;
  unsigned seed = 0;
} request;

void ask(Request next) {
  request = next;
  swapcontext(&fuzzer, &script);
}

void run_fuzzer() {
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  int count = static_cast<int>(pointers.size());
  char** values = pointers.data();
  // libFuzzer ends with exit(), and Node's destructors must not run under its live threads.
  on_exit([](int status, void*) { _exit(status); }, nullptr);
  // It would leave the handler of main.js in place.
  std::signal(SIGALRM, SIG_DFL);
  _exit(LLVMFuzzerRunDriver(&count, &values, [](const uint8_t* data, size_t size) {
    ask({data, size});
    return 0;
  }));
}

// start(argv)
void start(const Napi::CallbackInfo& info) {
  const auto given = info[0].As<Napi::Array>();
  for (uint32_t index = 0; index < given.Length(); ++index) arguments.push_back(given.Get(index).ToString());
  for (size_t index = 0; index < kCounters; ++index) addresses[2 * index] = index;
  __sanitizer_cov_8bit_counters_init(counters.data(), counters.data() + counters.size());
  __sanitizer_cov_pcs_init(addresses.data(), addresses.data() + addresses.size());
  getcontext(&fuzzer);
  fuzzer.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  makecontext(&fuzzer, run_fuzzer, 0);
}

// next(mutation?) answers the last request and returns { input, seed }, with a seed if it is for a mutation.
Napi::Value next(const Napi::CallbackInfo& info) {
  if (request.mutated != nullptr) {
    const auto answer = info[0].As<Bytes>();
    request.size = std::min(answer.Length(), request.max_size);
    std::copy_n(answer.Data(), request.size, request.mutated);
  }
  swapcontext(&script, &fuzzer);
  auto result = Napi::Object::New(info.Env());
  result["input"] = Bytes::Copy(info.Env(), request.data, request.size);
  if (request.mutated != nullptr) result["seed"] = request.seed;
  return result;
}

// mutate(bytes, maxSize) is one of libFuzzer's own mutations.
Napi::Value mutate(const Napi::CallbackInfo& info) {
  const auto given = info[0].As<Bytes>();
  std::vector<uint8_t> bytes(given.Data(), given.Data() + given.Length());
  bytes.resize(std::max<size_t>(bytes.size(), info[1].As<Napi::Number>().Uint32Value()));
  return Bytes::Copy(info.Env(), bytes.data(), LLVMFuzzerMutate(bytes.data(), given.Length(), bytes.size()));
}

Napi::Object init(Napi::Env env, Napi::Object exports) {
  exports["counters"] = Napi::ArrayBuffer::New(env, counters.data(), counters.size());
  exports["start"] = Napi::Function::New<start>(env);
  exports["next"] = Napi::Function::New<next>(env);
  exports["mutate"] = Napi::Function::New<mutate>(env);
  return exports;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  ask({data, size, data, max_size, seed});
  return request.size;
}

NODE_API_MODULE(driver, init)
