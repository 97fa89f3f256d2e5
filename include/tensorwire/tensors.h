// Reads and writes tensorwire's ready-made layout on butil::IOBuf, with no copy of the elements. It needs
// C++14 and brpc. `Infos` is a message's `repeated tensorwire.TensorInfo`, from the code that you generate.
//
// A refusal has the code brpc::EREQUEST, and leaves the outputs as they were. Its text names the field, the
// value and the limit, and is safe to print.
#pragma once

#include <brpc/errno.pb.h>
#include <butil/iobuf.h>
#include <butil/status.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <string>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

namespace tensorwire {

// The limits of the Node.js reader, so that both ends accept the same messages.
constexpr uint64_t kMaxRank = 64;
constexpr uint64_t kMaxTensors = 65536;
constexpr uint64_t kMaxLodLevels = 64;
// Over all of a message's tensors.
constexpr uint64_t kMaxLodOffsets = 4194304;
// Of a size or an offset: the largest integer that JavaScript holds exactly.
constexpr uint64_t kMaxSize = 9007199254740991;

// 0 if there is no such dtype. Elements under 8 bits are packed, lowest bits first.
inline unsigned element_bits(const std::string& dtype) {
  static const std::pair<const char*, unsigned> kDTypes[] = {
      {"bool", 8},       {"int8", 8},           {"uint8", 8},      {"int16", 16},       {"uint16", 16},
      {"int32", 32},     {"uint32", 32},        {"int64", 64},     {"uint64", 64},      {"size_t", 64},
      {"float4e2m1", 4}, {"float6e2m3", 6},     {"float6e3m2", 6}, {"float8e4m3fn", 8}, {"float8e4m3fnuz", 8},
      {"float8e5m2", 8}, {"float8e5m2fnuz", 8}, {"float8e8m0", 8}, {"float16", 16},     {"bfloat16", 16},
      {"float32", 32},   {"float64", 64},       {"complex64", 64}, {"complex128", 128},
  };
  for (const auto& entry : kDTypes) {
    if (dtype == entry.first) return entry.second;
  }
  return 0;
}

struct Tensor {
  // In UTF-8, as protobuf requires.
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  // The elements, little-endian and row-major, in any number of blocks.
  butil::IOBuf bytes{};
  // Offsets never decrease. They need not agree with the shape, so compare them before indexing with them.
  std::vector<std::vector<int64_t>> lod{};

  // What dtype and shape make. It means something only once a function below has accepted them.
  uint64_t byte_length() const {
    uint64_t bits = element_bits(dtype);
    for (const int64_t size : shape) bits *= static_cast<uint64_t>(size);
    return bits / 8;
  }

  // How many `T`s the next two give. The peer chose the dtype, so look at that before choosing `T`.
  template <typename T>
  size_t count() const {
    return bytes.size() / sizeof(T);
  }

  // The elements where they are, for as long as `bytes` is unchanged. Null if there are none, or if they are
  // in pieces or misaligned for `T`, as most are that brpc has read from a socket.
  template <typename T>
  const T* elements_in_place() const {
    const char* const start = bytes.backing_block(0).data();
    const char* end = start;
    for (size_t index = 0; index < bytes.backing_block_num(); ++index) {
      const butil::StringPiece block = bytes.backing_block(index);
      if (block.data() != end) return nullptr;
      end += block.size();
    }
    if (bytes.empty() || reinterpret_cast<uintptr_t>(start) % alignof(T) != 0) return nullptr;
    return reinterpret_cast<const T*>(start);
  }

  template <typename T>
  std::vector<T> copy_elements() const {
    static_assert(std::is_trivially_copyable<T>::value, "elements are copied as bytes");
    std::vector<T> elements(count<T>());
    bytes.copy_to(elements.data(), elements.size() * sizeof(T));
    return elements;
  }
};

// A peer's text in quotes, with \xNN for each byte that is not plain ASCII, so that it cannot drive a
// terminal or forge a line of a log.
inline std::string quote(const std::string& text, size_t max_bytes = std::string::npos) {
  const char* const digits = "0123456789abcdef";
  std::string out = "\"";
  for (const char each : text.substr(0, max_bytes)) {
    const auto byte = static_cast<unsigned char>(each);
    if (byte >= ' ' && byte <= '~' && each != '"' && each != '\\') {
      out += each;
    } else {
      out += {'\\', 'x', digits[byte / 16], digits[byte % 16]};
    }
  }
  return out + (text.size() > max_bytes ? "\"..." : "\"");
}

// As in `[2, 3]`.
inline std::string shape_text(const std::vector<int64_t>& shape) {
  std::string out;
  for (const int64_t size : shape) out += (out.empty() ? "" : ", ") + std::to_string(size);
  return "[" + out + "]";
}

// An IOBuf over your memory, which must stay unchanged while `holder` is held. That is until the last IOBuf
// with any of these bytes lets go, perhaps on one of brpc's threads. If brpc cannot allocate its record of a
// block, the result is empty, and `write_tensors` refuses it.
inline butil::IOBuf refer_to(const void* data, size_t size, const std::shared_ptr<const void>& holder) {
  // brpc keeps a block's offsets in 31 bits.
  const size_t max_block = size_t{1} << 30;
  char* const start = static_cast<char*>(const_cast<void*>(data));
  butil::IOBuf bytes;
  for (size_t done = 0; done < size; done += max_block) {
    if (bytes.append_user_data(start + done, std::min(max_block, size - done), [holder](void*) {}) != 0)
      return {};
  }
  return bytes;
}

// The same, but `deleter(data)` runs then, once. As in brpc, an empty deleter stands for `free`.
inline butil::IOBuf refer_to(void* data, size_t size, std::function<void(void*)> deleter) {
  if (!deleter) deleter = [](void* memory) { std::free(memory); };
  return refer_to(data, size, std::shared_ptr<void>(data, std::move(deleter)));
}

namespace layout_checks {

constexpr size_t kMaxQuoted = 200;

inline butil::Status refuse(const std::string& field, const std::string& value, const std::string& rule) {
  return {brpc::EREQUEST, butil::StringPiece(field + " is " + value + "; " + rule)};
}

inline butil::Status over_limit(const std::string& field, uint64_t value, uint64_t limit) {
  return refuse(field, std::to_string(value), "the limit is " + std::to_string(limit));
}

inline bool in_range(int64_t value, int64_t least) {
  return value >= least && static_cast<uint64_t>(value) <= kMaxSize;
}

inline butil::Status out_of_range(const std::string& list, size_t index, int64_t value, int64_t least) {
  return refuse(list + "[" + std::to_string(index) + "]", std::to_string(value),
                "it must be from " + std::to_string(least) + " to " + std::to_string(kMaxSize));
}

inline butil::Status in_tensor(const Tensor& tensor, const butil::Status& status) {
  const std::string text = "tensor " + quote(tensor.name, kMaxQuoted) + ": " + status.error_str();
  return {status.error_code(), butil::StringPiece(text)};
}

inline butil::Status check_type(const std::string& dtype, const std::vector<int64_t>& shape) {
  const uint64_t bits = element_bits(dtype);
  if (bits == 0) return refuse("dtype", quote(dtype, kMaxQuoted), "it must be one that element_bits knows");
  if (shape.size() > kMaxRank) return over_limit("shape.length", shape.size(), kMaxRank);
  const uint64_t max_count = kMaxSize / std::max<uint64_t>(bits / 8, 1);
  uint64_t count = 1;
  bool empty = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!in_range(shape[axis], 0)) return out_of_range("shape", axis, shape[axis], 0);
    empty = empty || shape[axis] == 0;
    // Sizes beside a zero count too: a reader that multiplies in order would overflow.
    const auto size = static_cast<uint64_t>(std::max<int64_t>(shape[axis], 1));
    if (size > max_count / count) {
      return refuse(
          "shape", shape_text(shape),
          "as " + dtype + " that overflows the limit of " + std::to_string(max_count) + " elements");
    }
    count *= size;
  }
  if (empty || count * bits % 8 == 0) return {};
  return refuse("shape", shape_text(shape),
                "as " + dtype + " that is " + std::to_string(count * bits) + " bits; it must be whole bytes");
}

// Checks the descriptions of one message, in turn.
class Checker {
 public:
  butil::Status check(const Tensor& tensor) {
    if (names_.size() == kMaxTensors)
      return over_limit("the number of tensors", kMaxTensors + 1, kMaxTensors);
    if (!names_.insert(tensor.name).second)
      return refuse("name", quote(tensor.name, kMaxQuoted), "it comes twice");
    butil::Status status = check_type(tensor.dtype, tensor.shape);
    if (status.ok()) status = check_lod(tensor.lod);
    if (!status.ok()) return in_tensor(tensor, status);
    return {};
  }

 private:
  butil::Status check_lod(const std::vector<std::vector<int64_t>>& lod) {
    if (lod.size() > kMaxLodLevels) return over_limit("the number of LoD levels", lod.size(), kMaxLodLevels);
    for (size_t level = 0; level < lod.size(); ++level) {
      const std::vector<int64_t>& offsets = lod[level];
      offsets_ += offsets.size();
      if (offsets_ > kMaxLodOffsets) return over_limit("the number of LoD offsets", offsets_, kMaxLodOffsets);
      for (size_t index = 0; index < offsets.size(); ++index) {
        const int64_t least = index == 0 ? 0 : offsets[index - 1];
        if (!in_range(offsets[index], least))
          return out_of_range("lod[" + std::to_string(level) + "]", index, offsets[index], least);
      }
    }
    return {};
  }

  std::unordered_set<std::string> names_;
  uint64_t offsets_ = 0;
};

inline butil::Status wrong_size(const Tensor& tensor, const std::string& field, size_t size) {
  const std::string type = tensor.dtype + " " + shape_text(tensor.shape);
  return in_tensor(tensor, refuse(field, std::to_string(size),
                                  type + " takes " + std::to_string(tensor.byte_length()) + " bytes"));
}

}  // namespace layout_checks

// Checks descriptions whose elements come separately, as in the store's manifest, and sets `tensors` to them
// with no bytes.
template <typename Infos>
butil::Status read_descriptions(const Infos& infos, std::vector<Tensor>* tensors) {
  layout_checks::Checker checker;
  std::vector<Tensor> read;
  for (const auto& info : infos) {
    Tensor tensor{
        std::string(info.name()), std::string(info.dtype()), {info.shape().begin(), info.shape().end()}};
    for (const auto& level : info.lod())
      tensor.lod.emplace_back(level.offsets().begin(), level.offsets().end());
    butil::Status status = checker.check(tensor);
    if (!status.ok()) return status;
    read.push_back(std::move(tensor));
  }
  tensors->swap(read);
  return {};
}

// Sets `tensors` to those of a message, which must account for its whole attachment. They share the
// attachment's blocks, and may outlive it.
template <typename Infos>
butil::Status read_tensors(const Infos& infos, const butil::IOBuf& attachment, std::vector<Tensor>* tensors) {
  std::vector<Tensor> read;
  butil::Status status = read_descriptions(infos, &read);
  if (!status.ok()) return status;
  butil::IOBuf rest = attachment;
  for (Tensor& tensor : read) {
    if (tensor.byte_length() > rest.size())
      return layout_checks::wrong_size(tensor, "what remains of attachment_size", rest.size());
    rest.cutn(&tensor.bytes, tensor.byte_length());
  }
  if (!rest.empty()) {
    return layout_checks::refuse(
        "attachment_size", std::to_string(attachment.size()),
        "the tensors take " + std::to_string(attachment.size() - rest.size()) + " bytes");
  }
  tensors->swap(read);
  return {};
}

// Sets a message's `infos` and its attachment to these tensors, whose blocks the attachment then shares.
template <typename Infos>
butil::Status write_tensors(const std::vector<Tensor>& tensors, Infos* infos, butil::IOBuf* attachment) {
  layout_checks::Checker checker;
  for (const Tensor& tensor : tensors) {
    butil::Status status = checker.check(tensor);
    if (!status.ok()) return status;
    if (tensor.bytes.size() != tensor.byte_length())
      return layout_checks::wrong_size(tensor, "bytes.size()", tensor.bytes.size());
  }
  infos->Clear();
  attachment->clear();
  for (const Tensor& tensor : tensors) {
    auto* const info = infos->Add();
    info->set_name(tensor.name);
    info->set_dtype(tensor.dtype);
    for (const int64_t size : tensor.shape) info->add_shape(size);
    for (const std::vector<int64_t>& offsets : tensor.lod) {
      auto* const level = info->add_lod();
      for (const int64_t offset : offsets) level->add_offsets(offset);
    }
    attachment->append(tensor.bytes);
  }
  return {};
}

}  // namespace tensorwire
