#pragma once

#include <napi.h>
#include <uv.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace tensorwire::addon {

// Delivers the tokens of finished GPU work from any thread to one JavaScript thread. After that thread has
// ended they are dropped.
class CompletionQueue {
 public:
  struct Failure {
    const char* code;
    std::string text;
  };

  // `receive(token)` runs from the event loop; for a failure the token is negated, and `failure` says what it
  // was.
  static std::shared_ptr<CompletionQueue> open(Napi::Env env, Napi::Function receive);

  void post(double token, std::optional<Failure> failure = std::nullopt);

  // These two are for the JavaScript thread.
  const Failure& failure() const { return failure_; }
  void keep_alive(bool wanted);

 private:
  class Handle;
  struct Completion {
    double token;
    std::optional<Failure> failure;
  };

  std::mutex mutex_;
  uv_async_t* wakeup_ = nullptr;
  std::vector<Completion> pending_;
  Failure failure_{"INTERNAL", ""};
};

}  // namespace tensorwire::addon
