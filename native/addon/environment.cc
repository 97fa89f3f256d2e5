#include "addon/environment.h"

#include <cstdlib>
#include <utility>

#include "core/arena.h"

namespace tensorwire::addon {

void LoopHandle::adopt(void* handle) {
  handle_ = static_cast<uv_handle_t*>(handle);
  handle_->data = this;
  environment_->handles_.insert(this);
}

void LoopHandle::close() {
  if (uv_is_closing(handle_) != 0) return;
  uv_close(handle_, [](uv_handle_t* handle) {
    auto* self = static_cast<LoopHandle*>(handle->data);
    const std::shared_ptr<Environment> environment = self->environment_;
    environment->handles_.erase(self);
    delete self;
    environment->finish_if_idle();
  });
}

// Delivers release tokens. An idle handle keeps the loop alive exactly while some are waiting.
class Environment::Notifier final : public LoopHandle {
 public:
  explicit Notifier(const std::shared_ptr<Environment>& environment) : LoopHandle(environment) {
    uv_idle_init(environment->loop(), &idle_);
    adopt(&idle_);
  }

  void post(double token) {
    tokens_.push_back(token);
    uv_idle_start(&idle_, [](uv_idle_t* idle) { from<Notifier>(idle).deliver(); });
  }

 private:
  void deliver() {
    uv_idle_stop(&idle_);
    for (const double token : std::exchange(tokens_, {})) {
      environment().call_from_loop(environment().on_release_, token);
    }
  }

  uv_idle_t idle_{};
  std::vector<double> tokens_;
};

Environment::Environment(Napi::Env env) : env_(env) {
  NAPI_THROW_IF_FAILED_VOID(env, napi_get_uv_event_loop(env, &loop_));
  const Napi::Value transfer = Napi::ArrayBuffer::New(env, 0).As<Napi::Object>().Get("transfer");
  // Node 20 has none of its own, and a polyfill cannot detach our buffers.
  if (transfer.IsFunction() && Napi::VersionManagement::GetNodeVersion(env)->major > 20)
    transfer_ = Napi::Persistent(transfer.As<Napi::Function>());
}

void Environment::create(Napi::Env env) {
  const auto self = std::make_shared<Environment>(env);
  env.SetInstanceData(new std::shared_ptr<Environment>(self));
  self->notifier_ = new Notifier(self);
  const auto hook = [](napi_async_cleanup_hook_handle, void* data) {
    static_cast<Environment*>(data)->shut_down();
  };
  NAPI_THROW_IF_FAILED_VOID(env, napi_add_async_cleanup_hook(env, hook, self.get(), &self->cleanup_));
}

const std::shared_ptr<Environment>& Environment::of(Napi::Env env) {
  return *env.GetInstanceData<std::shared_ptr<Environment>>();
}

void Environment::set_hooks(Napi::Function make_error, Napi::Function on_release) {
  make_error_ = Napi::Persistent(make_error);
  on_release_ = Napi::Persistent(on_release);
}

Napi::Error Environment::error(const char* code, const char* message) const {
  return {env_, make_error_.Call({Napi::String::New(env_, code), Napi::String::New(env_, message)})};
}

// Plain Node-API, because no C++ exception may unwind through libuv, and every call fails in a worker that
// is being terminated.
void Environment::call_from_loop(const Napi::FunctionReference& function, double argument) const {
  napi_handle_scope scope = nullptr;
  if (ending_ || napi_open_handle_scope(env_, &scope) != napi_ok) return;
  napi_value callee = nullptr;
  napi_value value = nullptr;
  napi_get_reference_value(env_, function, &callee);
  napi_create_double(env_, argument, &value);
  if (napi_make_callback(env_, nullptr, callee, callee, 1, &value, nullptr) == napi_pending_exception) {
    napi_value thrown = nullptr;
    napi_get_and_clear_last_exception(env_, &thrown);
    napi_fatal_exception(env_, thrown);
  }
  napi_close_handle_scope(env_, scope);
}

// Newer Nodes lock a buffer that is marked as untransferable. Node-API aborts on one, where `transfer`
// throws.
bool Environment::detach(napi_value buffer) const {
  if (transfer_.IsEmpty()) return napi_detach_arraybuffer(env_, buffer) == napi_ok;
  const napi_value length = Napi::Number::New(env_, 0);
  napi_value ignored = nullptr;
  if (napi_call_function(env_, buffer, transfer_.Value(), 1, &length, &ignored) != napi_ok)
    napi_get_and_clear_last_exception(env_, &ignored);
  bool detached = false;
  napi_is_detached_arraybuffer(env_, buffer, &detached);
  return detached;
}

Holder Environment::release_notice(double token) {
  return {nullptr, [self = shared_from_this(), token](const void*) {
            if (!self->ending_) self->notifier_->post(token);
          }};
}

void Environment::report_memory() {
  constexpr int64_t kWorthReporting = int64_t{4} << 20;
  const int64_t change = static_cast<int64_t>(arena::live_bytes()) - reported_bytes_;
  if (std::abs(change) < kWorthReporting) return;
  reported_bytes_ += change;
  Napi::MemoryManagement::AdjustExternalMemory(env_, change);
}

void Environment::shut_down() {
  ending_ = true;
  socket_spinner = nullptr;
  make_error_.Reset();
  on_release_.Reset();
  transfer_.Reset();
  for (LoopHandle* handle : handles_) handle->close();
}

void Environment::finish_if_idle() {
  if (ending_ && handles_.empty()) napi_remove_async_cleanup_hook(cleanup_);
}

}  // namespace tensorwire::addon
