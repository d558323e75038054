// The live `npu` storages: all the host memory that a kernel may touch.
//
// Kernels compute with host addresses, so that a pointer stored in a tensor works. Each storage
// also has a device address, which depends only on the order of launches and frees; only those
// reach the simulator.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace piton::execute {

struct Storage {
  int64_t host = 0;
  int64_t bytes = 0;
  int64_t device = -1;

  bool holds(int64_t address, int64_t length) const {
    const uint64_t offset = static_cast<uint64_t>(address) - static_cast<uint64_t>(host);
    return length <= bytes && offset <= static_cast<uint64_t>(bytes - length);
  }
};

class GlobalMemory {
 public:
  void attach(int64_t host, int64_t bytes);
  void detach(int64_t host);

  // The storage that holds an address, or that ends there, as an empty view's may.
  std::optional<Storage> find(int64_t address);
  // Unlike `find`, it places nothing.
  bool holds(int64_t address) const;
  // In order of host address.
  std::vector<Storage> all();
  // Attaches the storages of `other`. It reads nothing that a launch changes.
  void attach_all(const GlobalMemory& other);

  // Device addresses with nothing behind them on the host, for a workspace.
  int64_t reserve(int64_t bytes);
  void release(int64_t device);

  // Told the device address and length of whatever is freed.
  std::function<void(int64_t, int64_t)> on_release;

 private:
  struct Entry {
    Storage storage;
    int64_t serial;
  };

  const Storage& placed(Entry& entry);

  std::map<int64_t, Entry> storages_;
  std::map<int64_t, int64_t> taken_;  // device address to length
  std::map<int64_t, int64_t> gaps_;
  int64_t top_ = 0;
  int64_t next_serial_ = 0;
};

}  // namespace piton::execute
