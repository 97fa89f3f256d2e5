#pragma once

#include <napi.h>
#include <uv.h>

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/block.h"

namespace tensorwire::addon {

class Environment;
class CompletionQueue;
class Spinner;
struct OwnedBuffer;

// A libuv handle on an environment's loop. It deletes itself once closed, and is closed at the latest when
// the environment ends, since a worker's loop cannot be destroyed with handles on it.
class LoopHandle {
 public:
  LoopHandle(const LoopHandle&) = delete;
  LoopHandle& operator=(const LoopHandle&) = delete;

  virtual void close();
  void keep_alive(bool wanted) { wanted ? uv_ref(handle_) : uv_unref(handle_); }

 protected:
  explicit LoopHandle(std::shared_ptr<Environment> environment) : environment_(std::move(environment)) {}
  virtual ~LoopHandle() = default;

  // Call once `handle`, a member of the subclass, has been initialised.
  void adopt(void* handle);
  uv_handle_t* handle() const { return handle_; }
  Environment& environment() const { return *environment_; }

  template <typename Subclass, typename Handle>
  static Subclass& from(Handle* handle) {
    return *static_cast<Subclass*>(static_cast<LoopHandle*>(handle->data));
  }

 private:
  std::shared_ptr<Environment> environment_;
  uv_handle_t* handle_ = nullptr;
};

// The addon's state for one JavaScript thread. Use it on that thread only.
class Environment : public std::enable_shared_from_this<Environment> {
 public:
  explicit Environment(Napi::Env env);

  static void create(Napi::Env env);
  static const std::shared_ptr<Environment>& of(Napi::Env env);

  Napi::Env env() const { return env_; }
  uv_loop_t* loop() const { return loop_; }

  // `make_error(code, message)` builds the library's error; `on_release(token)` ends a loan.
  void set_hooks(Napi::Function make_error, Napi::Function on_release);
  Napi::Error error(const char* code, const char* message) const;

  // Calls JavaScript from the event loop. What it throws becomes an uncaught exception.
  void call_from_loop(const Napi::FunctionReference& function, double argument) const;

  // Detaches an ArrayBuffer. False if that is forbidden.
  bool detach(napi_value buffer) const;

  // A holder that reports `token` to JavaScript after it is dropped. The report waits for the event loop,
  // because JavaScript must not run in the middle of an IOBuf operation.
  Holder release_notice(double token);

  // Tells the collector about memory that only IOBufs hold, so that forgotten ones are collected in time.
  void report_memory();

  // The longest spin, how many spinners are at it, and the one that serves all sockets.
  uint64_t spin_nanoseconds = 0;
  int spinning = 0;
  Spinner* socket_spinner = nullptr;
  // Made when a GPU is first asked for.
  std::shared_ptr<CompletionQueue> completions;
  // The native memory behind this thread's ArrayBuffers, by address.
  std::unordered_map<const void*, OwnedBuffer*> owned_buffers;
  // Only in a worker: all of its external buffers, and the sentinel that js_memory.cc explains.
  std::unordered_set<OwnedBuffer*> worker_buffers;
  Napi::Reference<Napi::ArrayBuffer> sentinel;
  const void* sentinel_id = nullptr;

 private:
  friend class LoopHandle;
  class Notifier;

  void shut_down();
  void finish_if_idle();

  Napi::Env env_;
  uv_loop_t* loop_ = nullptr;
  napi_async_cleanup_hook_handle cleanup_ = nullptr;
  bool ending_ = false;
  std::unordered_set<LoopHandle*> handles_;
  Notifier* notifier_ = nullptr;
  Napi::FunctionReference make_error_;
  Napi::FunctionReference on_release_;
  // ArrayBuffer.prototype.transfer, where the engine has it.
  Napi::FunctionReference transfer_;
  int64_t reported_bytes_ = 0;
};

}  // namespace tensorwire::addon
