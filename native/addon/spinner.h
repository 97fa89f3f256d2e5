#pragma once

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "addon/environment.h"

namespace tensorwire::addon {

// Keeps the event loop from sleeping for a moment after an event, since the next is often sooner than a
// wake-up would be. The loop keeps turning, so other work goes on meanwhile.
class Spinner final : public LoopHandle {
 public:
  // While it spins, `on_turn` runs at every turn of the loop, and is to call `renew` or `wait`.
  Spinner(Napi::Env env, std::function<void()> on_turn)
      : LoopHandle(Environment::of(env)), on_turn_(std::move(on_turn)) {
    uv_idle_init(environment().loop(), &idle_);
    adopt(&idle_);
  }

  // There has been an event: starts spinning, or gives the spin its whole time again.
  void renew() {
    if (deadline_ != 0) misses_ = 0;
    deadline_ = 0;
    if (uv_is_closing(handle()) != 0) return;
    uv_idle_start(&idle_, [](uv_idle_t* idle) { from<Spinner>(idle).on_turn_(); });
  }

  // There has been none. False, and the spin is over, once it is time to sleep.
  bool wait() {
    if (deadline_ == 0 && rests_ == 0) deadline_ = uv_hrtime() + environment().spin_nanoseconds;
    if (uv_hrtime() < deadline_) {
      // The peer may be waiting for this very core.
      sched_yield();
      return true;
    }
    // A peer that is far or slow is spun for ever more rarely.
    rests_ = deadline_ == 0 ? rests_ - 1 : (1U << (misses_ = std::min(misses_ + 1, kMaxMisses))) / 4;
    deadline_ = 0;
    uv_idle_stop(&idle_);
    return false;
  }

 private:
  static constexpr unsigned kMaxMisses = 8;

  uv_idle_t idle_{};
  std::function<void()> on_turn_;
  uint64_t deadline_ = 0;
  // Spins in a row that saw nothing, and how many chances to spin are now passed over.
  unsigned misses_ = 0;
  unsigned rests_ = 0;
};

}  // namespace tensorwire::addon
