// These helpers read and copy elements whose size is known only at run time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace piton::execute {

inline std::byte* host_pointer(int64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Calls `visit` with a value of the unsigned type of this many bytes.
template <class Visit>
void with_size(int64_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(uint8_t{});
    case 2: return visit(uint16_t{});
    case 4: return visit(uint32_t{});
    default: return visit(uint64_t{});
  }
}

// Reads a signed integer of 1, 2, 4 or 8 bytes, and sign-extends it.
inline int64_t read_integer(const std::byte* from, int64_t bytes) {
  int64_t value = 0;
  with_size(bytes, [&]<class T>(T bits) {
    std::memcpy(&bits, from, sizeof bits);
    value = static_cast<std::make_signed_t<T>>(bits);  // NOLINT(*-signed-char-misuse)
  });
  return value;
}

// Copies `count` elements of `size` bytes between two strided arrays. Steps are in bytes.
inline void copy_line(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
                      int64_t count, int64_t size) {
  if (to_step == size && from_step == size) {
    std::memcpy(to, from, count * size);
    return;
  }
  with_size(size, [&]<class T>(T) {
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(to + i * to_step, from + i * from_step, sizeof(T));
  });
}

}  // namespace piton::execute
