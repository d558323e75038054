// Which bytes of a storage that started uninitialised have been written since. Any thread may
// mark and ask, except that one at a time asks whether it is complete.
#pragma once

#include "execute/machine.h"
#include "support/shape.h"

namespace piton::check {

class WrittenBytes {
 public:
  WrittenBytes(int64_t host, int64_t bytes);

  // Addresses are the host's, and lie inside the storage.
  void mark_line(int64_t address, int64_t bytes, int64_t step, int64_t count);
  // A view whose elements have `bytes` each; its strides count bytes too.
  void mark_view(int64_t address, int64_t bytes, const Shape& shape, const Shape& strides);
  // Only for bytes that the running launch has marked.
  void unmark(int64_t address, int64_t bytes);
  bool has(int64_t address, int64_t bytes) const;
  bool is_complete();
  // One bit for each byte, for a capture to save and restore.
  std::span<char> bits() {
    return {reinterpret_cast<char*>(bits_), static_cast<size_t>((storage.bytes + 7) / 8)};
  }

  const execute::Storage storage;

 private:
  execute::Arena arena_;
  uint64_t* bits_;
  int64_t complete_ = 0;  // so many bytes from the start are known to be written
};

}  // namespace piton::check
