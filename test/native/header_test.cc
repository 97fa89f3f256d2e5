// What include/tensorwire/tensors.h does with memory. Built when BRPC_ROOT is set.
#include <sys/mman.h>
#include <tensorwire/tensors.h>

#include <array>

#include "check.h"
#include "tensorwire.pb.h"

namespace {

using tensorwire::read_tensors;
using tensorwire::refer_to;
using tensorwire::Tensor;
using tensorwire::write_tensors;
using Infos = google::protobuf::RepeatedPtrField<tensorwire::TensorInfo>;

std::vector<Tensor> round_trip(const std::vector<Tensor>& tensors) {
  Infos infos;
  butil::IOBuf attachment;
  std::vector<Tensor> read;
  CHECK(write_tensors(tensors, &infos, &attachment).ok());
  CHECK(read_tensors(infos, attachment, &read).ok());
  return read;
}

void keep(void*) {}

TEST(the_header_holds_memory_until_its_last_reader_lets_go) {
  const auto values = std::make_shared<std::vector<float>>(6, 1.5F);
  auto read = round_trip({{"x", "float32", {2, 3}, refer_to(values->data(), 24, values)}});
  CHECK(read[0].elements_in_place<float>() == values->data() && read[0].count<float>() == 6);
  CHECK(values.use_count() == 2);
  read.clear();
  CHECK(values.use_count() == 1);
}

TEST(the_header_splits_5_GiB_into_blocks_and_deletes_it_once) {
  const size_t size = size_t{5} << 30;
  // Touching it, as a copy would, is a crash.
  void* const memory = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(memory != MAP_FAILED);
  int deleted = 0;
  const auto deleter = [&](void* data) { deleted += munmap(data, size) == 0 && data == memory ? 1 : 100; };
  auto read = round_trip({{"x", "int64", {5, 1 << 27}, refer_to(memory, size, deleter)}});
  CHECK(read[0].elements_in_place<int64_t>() == memory && read[0].bytes.size() == size);
  read[0].bytes.pop_front(size - 8);
  CHECK(read[0].elements_in_place<char>() == static_cast<char*>(memory) + size - 8 && deleted == 0);
  read.clear();
  CHECK(deleted == 1);
}

TEST(the_header_deletes_empty_memory_at_once) {
  int deleted = 0;
  const Tensor tensor{"x", "int32", {0}, refer_to(nullptr, 0, [&](void*) { ++deleted; })};
  CHECK(deleted == 1 && tensor.elements_in_place<int32_t>() == nullptr);
  CHECK(tensor.copy_elements<int32_t>().empty());
}

TEST(the_header_gives_no_pointer_to_misaligned_or_scattered_elements) {
  alignas(4) std::array<uint8_t, 12> memory{9, 1, 0, 0, 0, 9, 9, 9, 2, 0, 0, 0};
  const Tensor misaligned{"x", "int32", {}, refer_to(&memory[1], 4, keep)};
  CHECK(misaligned.elements_in_place<int32_t>() == nullptr);
  CHECK(misaligned.copy_elements<int32_t>() == std::vector<int32_t>{1});
  Tensor scattered{"x", "int32", {2}, refer_to(&memory[8], 4, keep)};
  scattered.bytes.append(misaligned.bytes);
  CHECK(scattered.elements_in_place<int32_t>() == nullptr);
  CHECK(scattered.copy_elements<int32_t>() == std::vector<int32_t>{2, 1});
}

TEST(the_header_leaves_its_outputs_alone_when_it_refuses) {
  std::array<uint8_t, 4> memory{};
  const Tensor good{"x", "int32", {1}, refer_to(memory.data(), 4, keep)};
  Infos infos;
  butil::IOBuf attachment;
  for (int pass = 0; pass < 2; ++pass) CHECK(write_tensors({good}, &infos, &attachment).ok());
  CHECK(write_tensors({good, {"y", "int32", {2}, good.bytes}}, &infos, &attachment).error_str() ==
        "tensor \"y\": bytes.size() is 4; int32 [2] takes 8 bytes");
  CHECK(write_tensors({good, good}, &infos, &attachment).error_str() == "name is \"x\"; it comes twice");
  CHECK(infos.size() == 1 && attachment.size() == 4);
  std::vector<Tensor> read(3);
  CHECK(read_tensors(infos, butil::IOBuf(), &read).error_code() == brpc::EREQUEST && read.size() == 3);
}

}  // namespace
