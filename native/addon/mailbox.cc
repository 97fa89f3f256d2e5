#include "addon/mailbox.h"

#include <utility>

#include "addon/environment.h"

namespace tensorwire::addon {

class Mailbox::Handle final : public LoopHandle {
 public:
  Handle(Napi::Env env, Napi::Function receive, std::shared_ptr<Mailbox> mailbox)
      : LoopHandle(Environment::of(env)), receive_(Napi::Persistent(receive)), mailbox_(std::move(mailbox)) {
    uv_async_init(environment().loop(), &async_, [](uv_async_t* async) { from<Handle>(async).deliver(); });
    adopt(&async_);
    uv_unref(handle());
    mailbox_->bell_ = &async_;
  }

  void close() override {
    const std::lock_guard lock(mailbox_->mutex_);
    mailbox_->bell_ = nullptr;
    LoopHandle::close();
  }

 private:
  void deliver() {
    std::vector<Letter> letters;
    {
      const std::lock_guard lock(mailbox_->mutex_);
      letters.swap(mailbox_->letters_);
    }
    for (const auto& [token, failure] : letters) {
      if (failure) mailbox_->failure_ = *failure;
      environment().call_from_loop(receive_, failure ? -token : token);
    }
  }

  uv_async_t async_{};
  Napi::FunctionReference receive_;
  std::shared_ptr<Mailbox> mailbox_;
};

std::shared_ptr<Mailbox> Mailbox::open(Napi::Env env, Napi::Function receive) {
  auto mailbox = std::make_shared<Mailbox>();
  new Handle(env, receive, mailbox);
  return mailbox;  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): a LoopHandle deletes itself
}

void Mailbox::post(double token, std::optional<Failure> failure) {
  const std::lock_guard lock(mutex_);
  if (bell_ == nullptr) return;
  letters_.push_back({token, std::move(failure)});
  uv_async_send(bell_);
}

void Mailbox::keep_alive(bool wanted) {
  auto* handle = reinterpret_cast<uv_handle_t*>(bell_);
  if (handle != nullptr) wanted ? uv_ref(handle) : uv_unref(handle);
}

}  // namespace tensorwire::addon
