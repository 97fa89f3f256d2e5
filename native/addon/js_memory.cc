#include "addon/js_memory.h"

#include <cstring>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "addon/environment.h"
#include "core/error.h"

namespace tensorwire::addon {

// An external ArrayBuffer's reference to native memory.
struct OwnedBuffer {
  std::shared_ptr<Environment> environment;
  const void* address = nullptr;
  Holder memory;
  napi_ref buffer = nullptr;  // Weak, and only in a worker.

  void release();
};

namespace {

// Whether a buffer's bytes may have gone to some other ArrayBuffer.
bool taken(napi_env env, const OwnedBuffer& owned) {
  napi_value buffer = nullptr;
  bool detached = true;
  napi_get_reference_value(env, owned.buffer, &buffer);
  if (buffer != nullptr) napi_is_detached_arraybuffer(env, buffer, &detached);
  return detached;
}

// When a worker ends, Node detaches and finalizes every external buffer that it made, even one whose bytes
// were detached before and sent to another thread. Those bytes must never be reused, so they are kept for
// good. They have to be picked out before Node starts, and it goes newest first, ahead of any cleanup hook:
// so a worker keeps a sentinel that is always its newest external buffer.
void renew_sentinel(const std::shared_ptr<Environment>& environment) {
  struct Sentinel {
    std::shared_ptr<Environment> environment;
    uint8_t byte = 0;
  };
  const auto finalize = [](Napi::Env env, void* /*byte*/, Sentinel* dropped) {
    const std::unique_ptr<Sentinel> sentinel(dropped);
    Environment& self = *sentinel->environment;
    if (self.sentinel_id != dropped) return;
    static std::mutex mutex;
    static auto* const kept = new std::vector<Holder>();
    const std::lock_guard lock(mutex);
    for (const OwnedBuffer* owned : self.worker_buffers) {
      if (taken(env, *owned)) kept->push_back(owned->memory);
    }
    self.sentinel.Reset();
  };
  auto* sentinel = new Sentinel{environment};
  environment->sentinel =
      Napi::Persistent(Napi::ArrayBuffer::New(environment->env(), &sentinel->byte, 1, finalize, sentinel));
  environment->sentinel_id = sentinel;
}

class JsBlock final : public BorrowedBlock {
 public:
  JsBlock(Napi::Value array, size_t size)
      : BorrowedBlock(size), array_(Napi::Persistent(array.As<Napi::Uint8Array>())) {}

  uint8_t* locate() const override {
    const std::span<uint8_t> bytes = bytes_of(array_.Env(), array_.Value());
    return bytes.size() >= size() ? bytes.data() : nullptr;
  }

  // Node-API cannot make a view of a SharedArrayBuffer, so JavaScript makes it.
  Napi::Value subarray(size_t offset, size_t length) const {
    const Napi::Env env = array_.Env();
    const Napi::Uint8Array array = array_.Value();
    return array.Get("subarray")
        .As<Napi::Function>()
        .Call(array, {Napi::Number::New(env, static_cast<double>(offset)),
                      Napi::Number::New(env, static_cast<double>(offset + length))});
  }

 private:
  Napi::Reference<Napi::Uint8Array> array_;
};

using SharedOwned = std::shared_ptr<OwnedBuffer>;

// `hint` is a SharedOwned from `new`.
void finalize(napi_env /*env*/, void* /*data*/, void* hint) {
  (*std::unique_ptr<SharedOwned>(static_cast<SharedOwned*>(hint)))->release();
}

// Null, with no buffer made, where external buffers are forbidden.
SharedOwned make_external(Napi::Env env, std::span<uint8_t> bytes, Holder memory, napi_value* buffer) {
  auto owned =
      std::make_shared<OwnedBuffer>(OwnedBuffer{Environment::of(env), bytes.data(), std::move(memory)});
  // Node may run the finalizer even when it reports failure, so the finalizer gets a count of its own.
  auto* hint = new SharedOwned(owned);
  const napi_status status =
      napi_create_external_arraybuffer(env, bytes.data(), bytes.size(), finalize, hint, buffer);
  if (status == napi_no_external_buffers_allowed) {
    delete hint;
    return nullptr;
  }
  if (status != napi_ok) {
    owned->release();
    throw Napi::Error::New(env);
  }
  if (owned->environment->loop() != uv_default_loop()) {
    napi_create_reference(env, *buffer, 0, &owned->buffer);
    owned->environment->worker_buffers.insert(owned.get());
    renew_sentinel(owned->environment);
  }
  return owned;
}

}  // namespace

void OwnedBuffer::release() {
  const auto entry = environment->owned_buffers.find(address);
  if (entry != environment->owned_buffers.end() && entry->second == this)
    environment->owned_buffers.erase(entry);
  if (environment->worker_buffers.erase(this) > 0) napi_delete_reference(environment->env(), buffer);
  memory.reset();
}

std::span<uint8_t> bytes_of(napi_env env, napi_value array) {
  size_t length = 0;
  void* data = nullptr;
  if (napi_get_typedarray_info(env, array, nullptr, &length, &data, nullptr, nullptr) != napi_ok) return {};
  return length == 0 ? std::span<uint8_t>() : std::span(static_cast<uint8_t*>(data), length);
}

Holder holder_of(Napi::Env env, Napi::Value array) {
  const std::span<uint8_t> bytes = bytes_of(env, array);
  if (bytes.empty()) return nullptr;
  const auto& owned = Environment::of(env)->owned_buffers;
  const auto entry = owned.find(bytes.data() - array.As<Napi::TypedArray>().ByteOffset());
  return entry == owned.end() ? nullptr : entry->second->memory;
}

std::shared_ptr<BorrowedBlock> borrow(Napi::Env env, Napi::Value array) {
  const std::span<uint8_t> bytes = bytes_of(env, array);
  if (Holder holder = holder_of(env, array))
    return std::make_shared<HeldBlock>(bytes.data(), bytes.size(), std::move(holder));
  return std::make_shared<JsBlock>(array, bytes.size());
}

Napi::Value expose(Napi::Env env, std::span<uint8_t> bytes, Holder memory) {
  napi_value buffer = nullptr;
  const SharedOwned owned = make_external(env, bytes, std::move(memory), &buffer);
  if (!owned) return env.Undefined();
  owned->environment->owned_buffers[bytes.data()] = owned.get();
  return {env, buffer};
}

void dispose(Napi::Env env, Napi::Value buffer) {
  void* address = nullptr;
  if (napi_get_arraybuffer_info(env, buffer, &address, nullptr) != napi_ok || address == nullptr) return;
  const auto& owned = Environment::of(env)->owned_buffers;
  if (!owned.contains(address) || !Environment::of(env)->detach(buffer)) return;
  if (const auto entry = owned.find(address); entry != owned.end()) entry->second->release();
}

Napi::Value view_of(Napi::Env env, const BlockRef& ref) {
  const std::span<uint8_t> bytes(ref.data(), ref.length);
  if (const auto* block = dynamic_cast<const JsBlock*>(ref.block.get()))
    return block->subarray(ref.offset, ref.length);
  // A view holds the memory but not the loan, so that looking at a buffer does not delay its release.
  const auto* held = dynamic_cast<const HeldBlock*>(ref.block.get());
  napi_value buffer = nullptr;
  if (make_external(env, bytes, held != nullptr ? held->holder() : ref.block, &buffer)) {
    return Napi::Uint8Array::New(env, bytes.size(), Napi::ArrayBuffer(env, buffer), 0);
  }
  Napi::Uint8Array copy = Napi::Uint8Array::New(env, bytes.size());
  std::memcpy(copy.Data(), bytes.data(), bytes.size());
  return copy;
}

void visit_view(Napi::Env env, const BlockRef& ref, Napi::Function visit) {
  napi_value buffer = nullptr;
  if (dynamic_cast<const JsBlock*>(ref.block.get()) != nullptr ||
      napi_create_external_arraybuffer(env, ref.data(), ref.length, nullptr, nullptr, &buffer) != napi_ok) {
    visit.Call({view_of(env, ref)});
    return;
  }
  const std::unique_ptr<napi_value__, std::function<void(napi_value)>> loan(
      buffer, [env](napi_value lent) { napi_detach_arraybuffer(env, lent); });
  visit.Call({Napi::Uint8Array::New(env, ref.length, Napi::ArrayBuffer(env, buffer), 0)});
}

}  // namespace tensorwire::addon
