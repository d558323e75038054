// `GlobalMemory` is the registry of live `npu` storages, which are all the host memory that a
// kernel may touch.
//
// Kernels compute with host addresses, so that a pointer stored in a tensor works. Each storage
// also has a device address, which depends only on the order of launches and frees. The simulator
// sees only device addresses, so simulated time does not depend on the host's allocator.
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
  int64_t device = -1;  // -1 until a kernel first uses the storage

  bool holds(int64_t address, int64_t length) const {
    const uint64_t offset = static_cast<uint64_t>(address) - static_cast<uint64_t>(host);
    return length <= bytes && offset <= static_cast<uint64_t>(bytes - length);
  }
};

class GlobalMemory {
 public:
  // These register and unregister a storage by its host address.
  void attach(int64_t host, int64_t bytes);
  void detach(int64_t host);

  // Returns the storage that contains an address, and gives it a device address if it has none.
  // The address may also be one past the storage's end, as that of an empty view can be.
  std::optional<Storage> find(int64_t address);
  // Returns whether `find` would succeed, without assigning a device address.
  bool holds(int64_t address) const;
  // Returns all storages in order of host address, and gives each a device address.
  std::vector<Storage> all();
  // Attaches all the storages of `other`. It reads nothing that a running launch can change.
  void attach_all(const GlobalMemory& other);

  // These allocate and free device addresses, first fit. A workspace takes addresses this way
  // without any host memory behind them.
  int64_t reserve(int64_t bytes);
  void release(int64_t device);

  // If set, this is called with the device address and the length of each range that is freed.
  std::function<void(int64_t, int64_t)> on_release;

 private:
  struct Entry {
    Storage storage;
    int64_t serial;  // the order in which it was attached
  };

  const Storage& with_device_address(Entry& entry);

  std::map<int64_t, Entry> storages_;
  std::map<int64_t, int64_t> taken_;  // the length of each allocated range, by device address
  std::map<int64_t, int64_t> gaps_;   // the same for the free ranges below `top_`
  int64_t top_ = 0;                   // the end of the highest allocated range
  int64_t next_serial_ = 0;
};

}  // namespace piton::execute
