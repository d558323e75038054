// `WrittenBytes` is a bitmap of the bytes that have been written in a storage which started
// uninitialised, as from `torch.empty`. It is thread-safe, except that only one thread at a time
// may call `is_complete`.
#pragma once

#include "execute/machine.h"
#include "support/shape.h"

namespace piton::check {

class WrittenBytes {
 public:
  WrittenBytes(int64_t host, int64_t bytes);

  // Marks `count` elements of `bytes` each, `step` bytes apart. Here and below, addresses are host
  // addresses and must lie inside the storage.
  void mark_line(int64_t address, int64_t bytes, int64_t step, int64_t count);
  // Marks a strided view whose elements have `bytes` each. Its strides are in bytes too.
  void mark_view(int64_t address, int64_t bytes, const Shape& shape, const Shape& strides);
  // Clears marks. Only those that the running launch has set may be cleared, since `is_complete`
  // remembers what it has seen.
  void unmark(int64_t address, int64_t bytes);
  // Returns whether all the bytes of a range have been written.
  bool has(int64_t address, int64_t bytes) const;
  bool is_complete();
  // Returns the bitmap, with one bit for each byte, so that a capture can save and restore it.
  std::span<char> bits() {
    return {reinterpret_cast<char*>(bits_), static_cast<size_t>((storage.bytes + 7) / 8)};
  }

  const execute::Storage storage;

 private:
  execute::Arena arena_;
  uint64_t* bits_;
  int64_t complete_ = 0;  // the length of the prefix that is known to be written
};

}  // namespace piton::check
