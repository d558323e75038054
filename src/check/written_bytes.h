// Which bytes of a storage that started uninitialised have been written since.
#pragma once

#include <atomic>
#include <mutex>

#include "base/shape.h"
#include "execute/machine.h"

namespace piton::check {

class WrittenBytes {
 public:
  WrittenBytes(int64_t host, int64_t bytes);

  // Addresses are the host's, and lie inside the storage.
  void mark(int64_t address, int64_t bytes);
  // A view whose elements have `bytes` each; its strides count bytes too.
  void mark_view(int64_t address, int64_t bytes, const Shape& shape, const Shape& strides);
  bool has(int64_t address, int64_t bytes) const;
  bool is_complete() const { return unwritten_ == 0; }

  const execute::Storage storage;
  std::mutex mutex;  // for its users to hold

 private:
  execute::Arena arena_;
  uint64_t* bits_;
  std::atomic<int64_t> unwritten_;
};

}  // namespace piton::check
