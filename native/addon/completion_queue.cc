#include "addon/completion_queue.h"

#include <utility>

#include "addon/environment.h"

namespace tensorwire::addon {

class CompletionQueue::Handle final : public LoopHandle {
 public:
  Handle(Napi::Env env, Napi::Function receive, std::shared_ptr<CompletionQueue> completions)
      : LoopHandle(Environment::of(env)),
        receive_(Napi::Persistent(receive)),
        completions_(std::move(completions)) {
    uv_async_init(environment().loop(), &async_, [](uv_async_t* async) { from<Handle>(async).deliver(); });
    adopt(&async_);
    uv_unref(handle());
    completions_->wakeup_ = &async_;
  }

  void close() override {
    const std::lock_guard lock(completions_->mutex_);
    completions_->wakeup_ = nullptr;
    LoopHandle::close();
  }

 private:
  void deliver() {
    std::vector<Completion> pending;
    {
      const std::lock_guard lock(completions_->mutex_);
      pending.swap(completions_->pending_);
    }
    for (const auto& [token, failure] : pending) {
      if (failure) completions_->failure_ = *failure;
      environment().call_from_loop(receive_, failure ? -token : token);
    }
  }

  uv_async_t async_{};
  Napi::FunctionReference receive_;
  std::shared_ptr<CompletionQueue> completions_;
};

std::shared_ptr<CompletionQueue> CompletionQueue::open(Napi::Env env, Napi::Function receive) {
  auto completions = std::make_shared<CompletionQueue>();
  new Handle(env, receive, completions);
  return completions;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): a LoopHandle deletes itself
}

void CompletionQueue::post(double token, std::optional<Failure> failure) {
  const std::lock_guard lock(mutex_);
  if (wakeup_ == nullptr) return;
  pending_.push_back({token, std::move(failure)});
  uv_async_send(wakeup_);
}

void CompletionQueue::keep_alive(bool wanted) {
  auto* handle = reinterpret_cast<uv_handle_t*>(wakeup_);
  if (handle != nullptr) wanted ? uv_ref(handle) : uv_unref(handle);
}

}  // namespace tensorwire::addon
