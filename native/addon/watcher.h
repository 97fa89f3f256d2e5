#pragma once

#include <unistd.h>

#include <memory>

#include "addon/binding.h"

namespace tensorwire::addon {

// Owns a descriptor and tells JavaScript when it is ready. It does no I/O itself: JavaScript does, at a
// moment when it can name the buffers. Each kind of link has a subclass.
class Watcher : public LoopHandle {
 public:
  // Takes the descriptor in `args[0]`, even on failure, and a callback. Returns a handle, or -errno.
  template <typename Kind>
  static Napi::Value open(Args args) {
    auto self = std::make_unique<Kind>(args);
    const int status = uv_poll_init(self->environment().loop(), &self->poll_, self->fd_);
    if (status != 0) return number(args, status);
    self->adopt(&self->poll_);
    Watcher* watcher = self.release();
    watcher->start();
    return Napi::External<Slot>::New(args.Env(), new Slot(watcher->slot_),
                                     [](Napi::Env, Slot* dropped) { delete dropped; });
  }

  // The watcher whose handle is `args[0]`. Null once closed.
  template <typename Kind = Watcher>
  static Kind* of(Args args) {
    return static_cast<Kind*>(*handle_arg<Slot>(args[0]));
  }

  explicit Watcher(Args args)
      : LoopHandle(Environment::of(args.Env())),
        fd_(int_arg(args[0])),
        callback_(Napi::Persistent(args[1].As<Napi::Function>())) {}
  ~Watcher() override {
    if (*slot_ != nullptr) ::close(fd_);
  }

  virtual void watch(int events) = 0;
  virtual void keep_process_alive(bool wanted) { keep_alive(wanted); }

  void close() override {
    if (std::exchange(*slot_, nullptr) == nullptr) return;
    LoopHandle::close();
    ::close(fd_);
  }

 protected:
  // Shared with the JavaScript handle, since either may end first.
  using Slot = std::shared_ptr<Watcher*>;

  virtual void start() {}

  uv_poll_t poll_{};
  int fd_;
  Napi::FunctionReference callback_;
  Slot slot_ = std::make_shared<Watcher*>(this);
};

}  // namespace tensorwire::addon
