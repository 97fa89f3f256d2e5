// Work that fills and copies memory. Each checks its ranges when it is made, and throws std::out_of_range.
#pragma once

#include <memory>
#include <span>

#include "core/iobuf.h"
#include "cuda/memory.h"

namespace tensorwire::cuda {

// Host memory that stays where it is while `holder` lives, on any thread.
struct HostRange {
  std::span<uint8_t> bytes;
  Holder holder;
};

struct DeviceRange {
  std::shared_ptr<Memory> memory;
  size_t offset = 0;
};

Gpu::Work zeroing(const std::shared_ptr<Memory>& memory);
Gpu::Work uploading(const HostRange& from, const DeviceRange& to);
// For the target's GPU. A source on another must have been acquired there.
Gpu::Work copying(const DeviceRange& from, const DeviceRange& to, size_t size);

// A stretch of an IOBuf that is worth one trip to a GPU: it starts and ends with memory of that GPU, and what
// lies between is small enough to copy along. Its size is 0 if the byte at `position` is on the host.
struct DeviceRun {
  Gpu* gpu = nullptr;
  size_t size = 0;
};
DeviceRun device_run(const IOBuf& source, size_t position, size_t most);
// Fills `to` from such a run. The parts on the host are copied now.
Gpu::Work downloading(const IOBuf& source, size_t position, const HostRange& to);

}  // namespace tensorwire::cuda
