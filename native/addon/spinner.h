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
    if (deadline_ != 0) reward(std::exchange(overtime_, 0));
    deadline_ = 0;
    if (spinning_ || uv_is_closing(handle()) != 0) return;
    set_spinning(true);
    uv_idle_start(&idle_, [](uv_idle_t* idle) { from<Spinner>(idle).on_turn_(); });
  }

  // There has been none. False, and the spin is over, once it is time to sleep.
  bool wait() {
    const uint64_t now = uv_hrtime();
    if (deadline_ == 0 && rests_ == 0) deadline_ = now + environment().spin_nanoseconds;
    if (now >= deadline_ + savings_) {
      stop();
      return false;
    }
    overtime_ = now - std::min(now, deadline_);
    // The peer may be waiting for this very core.
    sched_yield();
    crowded_ = uv_hrtime() - now > kLoneYieldNanoseconds;
    return true;
  }

  // Whether `hold` is likely to pay, and would keep neither another link nor another thread waiting.
  bool may_hold() const {
    return environment().spin_nanoseconds > 0 && environment().spinning == 1 && misses_ == 0 && !crowded_;
  }

  // Stops the loop until `arrived()`, or for a few microseconds. A turn takes longer than a message does.
  template <typename Look>
  void hold(const Look& arrived) {
    for (const uint64_t end = uv_hrtime() + kHoldNanoseconds; uv_hrtime() < end;) {
      for (int look = 0; look < kLooksPerClockRead; ++look) {
        if (arrived()) return reward(0);
        relax();
      }
    }
  }

  void close() override {
    set_spinning(false);
    LoopHandle::close();
  }

 private:
  static constexpr unsigned kMaxMisses = 8;
  static constexpr uint64_t kRewardNanoseconds = 5'000;
  static constexpr uint64_t kMaxSavingsNanoseconds = 1'000'000;
  static constexpr uint64_t kHoldNanoseconds = 10'000;
  static constexpr int kLooksPerClockRead = 8;
  // A yield that takes longer than this has let another thread run.
  static constexpr uint64_t kLoneYieldNanoseconds = 3'000;

  // Leaves the core's units to its other hardware thread.
  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }

  void set_spinning(bool wanted) {
    if (std::exchange(spinning_, wanted) != wanted) environment().spinning += wanted ? 1 : -1;
  }

  // A spin that saw its event saves some time for a later one to overrun by. A busy link thus outlasts its
  // peer's garbage collections, after which the two would otherwise take turns to wake each other.
  void reward(uint64_t spent) {
    misses_ = 0;
    savings_ = std::min(savings_ - spent + kRewardNanoseconds, kMaxSavingsNanoseconds);
  }

  void stop() {
    // A peer that is far or slow is spun for ever more rarely.
    rests_ = deadline_ == 0 ? rests_ - 1 : (1U << (misses_ = std::min(misses_ + 1, kMaxMisses))) / 4;
    deadline_ = overtime_ = savings_ = 0;
    set_spinning(false);
    uv_idle_stop(&idle_);
  }

  uv_idle_t idle_{};
  std::function<void()> on_turn_;
  bool spinning_ = false;
  uint64_t deadline_ = 0;
  // How far this spin has run past its deadline, and how far it may.
  uint64_t overtime_ = 0;
  uint64_t savings_ = 0;
  // Another thread wanted this core when it was last offered.
  bool crowded_ = false;
  // Spins in a row that saw nothing, and how many chances to spin are now passed over.
  unsigned misses_ = 0;
  unsigned rests_ = 0;
};

}  // namespace tensorwire::addon
