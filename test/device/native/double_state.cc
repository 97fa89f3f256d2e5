#include "double_state.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

namespace tensorwire::cuda {

State& state() {
  static auto* const instance = new State();
  return *instance;
}

CUresult State::violate(const std::string& what, CUresult result) {
  violations += what + "\n";
  return result;
}

Allocation* State::find(CUdeviceptr address, size_t size, size_t* offset) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  if (address + size > found->first + found->second.size) return nullptr;
  if (offset != nullptr) *offset = address - found->first;
  return &found->second;
}

// Each stream has a thread, so work finishes late, in that stream's order and in no order across streams.
Stream* State::new_stream(int device) {
  auto* stream = new Stream{device, {}};
  std::thread([this, stream] {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [&] { return !stream->queue.empty(); });
      const auto operation = std::move(stream->queue.front());
      stream->queue.pop_front();
      const std::chrono::microseconds delay(values["delayMicros"]);
      lock.unlock();
      std::this_thread::sleep_for(delay);
      lock.lock();
      changed.wait(lock, [&] { return values["held"] == 0; });
      operation(lock);
      ++stream->finished;
      changed.notify_all();
    }
  }).detach();
  return stream;
}

void State::enqueue(Stream& stream, std::function<void(std::unique_lock<std::mutex>&)> operation) {
  stream.queue.push_back(std::move(operation));
  ++stream.queued;
  changed.notify_all();
}

void State::add(const std::string& counter, int64_t change) {
  int64_t& peak = values[counter + "Peak"];
  peak = std::max(peak, values[counter] += change);
}

}  // namespace tensorwire::cuda

using tensorwire::cuda::state;

extern "C" void double_set(const char* name, int64_t value) {
  const std::lock_guard lock(state().mutex);
  state().values[name] = value;
  state().changed.notify_all();
}

extern "C" int64_t double_get(const char* name) {
  const std::lock_guard lock(state().mutex);
  return state().values[name];
}

// Valid until the next call.
extern "C" const char* double_take_violations() {
  static std::string taken;
  const std::lock_guard lock(state().mutex);
  taken = std::exchange(state().violations, "");
  return taken.c_str();
}
