#include "addon/uncounted_buffer.h"

#include <dlfcn.h>

#include <memory>
#include <optional>

namespace tensorwire::addon {
namespace {

// The tests have passed on each even release in this range. A symbol's name fixes its parameters but not its
// result, so a later release has to be tried before it is trusted.
constexpr uint32_t kOldestNode = 20;
constexpr uint32_t kNewestNode = 26;

#if defined(__GLIBCXX__) && defined(__linux__)
constexpr bool kSameSmartPointers = true;
#else
constexpr bool kSameSmartPointers = false;
#endif

// v8::BackingStore.
struct Store {};

// Public functions of V8, looked up when first needed so that one binary loads on every runtime. A napi_value
// is a v8::Local.
struct Engine {
  using Deleter = void (*)(void*, size_t, void*);

  void* (*current_isolate)();
  // V8 counts no store that has this deleter.
  Deleter empty_deleter;
  std::unique_ptr<Store> (*new_store)(void*, size_t, Deleter, void*);
  void (*destroy_store)(Store*);
  napi_value (*new_buffer)(void*, std::shared_ptr<Store>);
};

template <typename Function>
bool find(Function& function, const char* symbol) {
  function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, symbol));
  return function != nullptr;
}

std::optional<Engine> find_engine(napi_env env) {
  const napi_node_version* node = nullptr;
  static uint8_t byte = 0;
  napi_value probe = nullptr;
  Engine engine{};
  // An engine with a memory sandbox aborts on outside memory, where Node-API refuses it.
  const bool usable =
      kSameSmartPointers && napi_get_node_version(env, &node) == napi_ok && node->major >= kOldestNode &&
      node->major <= kNewestNode &&
      napi_create_external_arraybuffer(env, &byte, 1, nullptr, nullptr, &probe) == napi_ok &&
      find(engine.current_isolate, "_ZN2v87Isolate10GetCurrentEv") &&
      find(engine.empty_deleter, "_ZN2v812BackingStore12EmptyDeleterEPvmS1_") &&
      find(engine.new_store, "_ZN2v811ArrayBuffer15NewBackingStoreEPvmPFvS1_mS1_ES1_") &&
      find(engine.destroy_store, "_ZN2v812BackingStoreD1Ev") &&
      find(engine.new_buffer, "_ZN2v811ArrayBuffer3NewEPNS_7IsolateESt10shared_ptrINS_12BackingStoreEE");
  return usable ? std::optional(engine) : std::nullopt;
}

}  // namespace

napi_value uncounted_buffer(napi_env env, std::span<uint8_t> bytes, const Holder& memory) {
  static const std::optional<Engine> engine = find_engine(env);
  if (!engine) return nullptr;
  // The store has no deleter of its own, so the hold rides on the pointer through which V8 shares the store.
  const auto drop = [destroy = engine->destroy_store, memory](Store* store) {
    destroy(store);
    ::operator delete(store);
  };
  Store* store = engine->new_store(bytes.data(), bytes.size(), engine->empty_deleter, nullptr).release();
  return engine->new_buffer(engine->current_isolate(), std::shared_ptr<Store>(store, drop));
}

}  // namespace tensorwire::addon
