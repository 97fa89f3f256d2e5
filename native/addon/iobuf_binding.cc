// IOBuf for JavaScript. src/core/buffer/native.ts declares each function's signature.
#include <algorithm>
#include <cstring>
#include <vector>

#include "addon/binding.h"
#include "addon/js_memory.h"
#include "core/error.h"
#include "core/iobuf.h"

namespace tensorwire::addon {
namespace {

IOBuf& buf(Args args, size_t index = 0) { return handle_arg<IOBuf>(args[index]); }

Napi::Value grown(Args args) {
  Environment::of(args.Env())->report_memory();
  return number(args, buf(args).size());
}

Napi::Value create(Args args) {
  return Napi::External<IOBuf>::New(args.Env(), new IOBuf(),
                                    [](Napi::Env, IOBuf* dropped) { delete dropped; });
}

Napi::Value append_copy(Args args) {
  buf(args).append_copy(first_bytes_of(args.Env(), args[1], size_arg(args[2])));
  return grown(args);
}

Napi::Value append_ref(Args args) {
  const std::shared_ptr<BorrowedBlock> block = borrow(args.Env(), args[1]);
  if (const double token = args[2].As<Napi::Number>(); token != 0) {
    block->hold(Environment::of(args.Env())->release_notice(token));
  }
  buf(args).append_block({block, 0, block->size()});
  return number(args, buf(args).size());
}

Napi::Value append_shared(Args args) {
  buf(args).append_shared(buf(args, 1), size_arg(args[2]), size_arg(args[3]));
  return number(args, buf(args).size());
}

Napi::Value reserve(Args args) {
  buf(args, 1).append_block(buf(args).reserve(size_arg(args[2])));
  return grown(args);
}

void append_pooled(Args args) {
  const auto block = std::make_shared<PoolBlock>(size_arg(args[1]), Pool::Contents::kAny);
  buf(args).append_block({block, 0, block->size()});
}

Napi::Value expose_part(Args args) {
  const size_t offset = size_arg(args[1]);
  const size_t length = size_arg(args[2]);
  if (buf(args).refs().empty()) throw MemoryGone(length);
  // A copy, because making the buffer can run JavaScript.
  const BlockRef ref = buf(args).refs().front();
  if (offset > ref.length || length > ref.length - offset) throw MemoryGone(length);
  return expose(args.Env(), {ref.data() + offset, length}, ref.block);
}

void assign(Args args) {
  const std::span<uint8_t> bytes = bytes_of(args.Env(), args[1]);
  for (const BlockRef& area : buf(args).refs()) {
    if (area.length == bytes.size()) std::memmove(area.data(), bytes.data(), area.length);
  }
}

Napi::Value resize(Args args) {
  buf(args).resize(size_arg(args[1]), static_cast<uint8_t>(int_arg(args[2])));
  return grown(args);
}

Napi::Value cut(Args args) { return number(args, buf(args).cut(buf(args, 1), size_arg(args[2]))); }

Napi::Value pop_front(Args args) { return number(args, buf(args).pop_front(size_arg(args[1]))); }

Napi::Value pop_back(Args args) { return number(args, buf(args).pop_back(size_arg(args[1]))); }

Napi::Value copy_to(Args args) {
  return number(args, buf(args).copy_to(bytes_of(args.Env(), args[1]), size_arg(args[2])));
}

Napi::Value cut_to(Args args) {
  IOBuf& source = buf(args);
  return number(args, source.pop_front(source.copy_to(bytes_of(args.Env(), args[1]))));
}

Napi::Value find(Args args) {
  const std::optional<size_t> position = buf(args).find(bytes_of(args.Env(), args[1]));
  return position ? number(args, *position) : number(args, -1);
}

Napi::Value equals(Args args) { return Napi::Boolean::New(args.Env(), buf(args).equals(buf(args, 1))); }

Napi::Value intact(Args args) { return Napi::Boolean::New(args.Env(), buf(args).intact()); }

Napi::Value host_prefix(Args args) { return number(args, buf(args).host_prefix()); }

Napi::Value size(Args args) { return number(args, buf(args).size()); }

Napi::Value ref_count(Args args) { return number(args, buf(args).refs().size()); }

Napi::Value view(Args args) {
  const size_t index = size_arg(args[1]);
  if (index >= buf(args).refs().size()) return args.Env().Undefined();
  // A copy, because making the view can run JavaScript.
  const BlockRef ref = buf(args).refs()[index];
  return view_of(args.Env(), ref);
}

void visit(Args args) {
  // A copy, because the callback can change the IOBuf.
  IOBuf front;
  front.append_shared(buf(args), 0, size_arg(args[1]));
  for (const BlockRef& ref : front.refs()) visit_view(args.Env(), ref, args[2].As<Napi::Function>());
}

void notify_release(Args args) {
  const Holder notice = Environment::of(args.Env())->release_notice(args[1].As<Napi::Number>());
  for (const BlockRef& ref : buf(args).refs()) {
    if (auto* borrowed = dynamic_cast<BorrowedBlock*>(ref.block.get())) borrowed->hold(notice);
  }
}

void notify_dropped(Args args) {
  buf(args).set_lease(Environment::of(args.Env())->release_notice(args[1].As<Napi::Number>()));
}

Napi::Value write_to(Args args) {
  return number(args, buf(args).write_to(int_arg(args[1]), size_arg(args[2])));
}

Napi::Value read_from(Args args) {
  const ssize_t result = buf(args).read_from(int_arg(args[1]), size_arg(args[2]));
  Environment::of(args.Env())->report_memory();
  return number(args, result);
}

}  // namespace

void define_iobuf(Napi::Object exports) {
  define<create>(exports, "iobufCreate");
  define<append_copy>(exports, "iobufAppendCopy");
  define<append_ref>(exports, "iobufAppendRef");
  define<append_shared>(exports, "iobufAppendShared");
  define<reserve>(exports, "iobufReserve");
  define<append_pooled>(exports, "iobufAppendPooled");
  define<expose_part>(exports, "iobufExpose");
  define<assign>(exports, "iobufAssign");
  define<resize>(exports, "iobufResize");
  define<cut>(exports, "iobufCut");
  define<pop_front>(exports, "iobufPopFront");
  define<pop_back>(exports, "iobufPopBack");
  define<copy_to>(exports, "iobufCopyTo");
  define<cut_to>(exports, "iobufCutTo");
  define<find>(exports, "iobufFind");
  define<equals>(exports, "iobufEquals");
  define<intact>(exports, "iobufIntact");
  define<host_prefix>(exports, "iobufHostPrefix");
  define<size>(exports, "iobufSize");
  define<ref_count>(exports, "iobufRefCount");
  define<view>(exports, "iobufView");
  define<visit>(exports, "iobufVisit");
  define<notify_release>(exports, "iobufNotifyRelease");
  define<notify_dropped>(exports, "iobufNotifyDropped");
  define<write_to>(exports, "iobufWriteTo");
  define<read_from>(exports, "iobufReadFrom");
}

}  // namespace tensorwire::addon
