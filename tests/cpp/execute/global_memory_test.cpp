#include "execute/global_memory.h"

#include <gtest/gtest.h>

namespace piton::execute {
namespace {

TEST(GlobalMemory, FindsOnlyLiveStorages) {
  GlobalMemory memory;
  memory.attach(0x1000, 100);
  EXPECT_FALSE(memory.find(0xfff));
  EXPECT_TRUE(memory.find(0x1000 + 99));
  EXPECT_FALSE(memory.find(0x1000 + 101));
  memory.detach(0x1000);
  EXPECT_FALSE(memory.find(0x1000));
}

TEST(GlobalMemory, DeviceAddressesFollowFirstUseAndAreReused) {
  GlobalMemory memory;
  for (const int64_t host : {0x9000, 0x5000, 0x1000}) memory.attach(host, 600);
  EXPECT_EQ(memory.find(0x5000)->device, 0);
  EXPECT_EQ(memory.find(0x1000)->device, 1024);
  EXPECT_EQ(memory.find(0x9000)->device, 2048);
  memory.detach(0x5000);
  memory.detach(0x1000);
  EXPECT_EQ(memory.reserve(2000), 0);
  EXPECT_EQ(memory.reserve(1), 3072);
}

TEST(Storage, IsNotFooledByWrapAround) {
  const Storage storage{0x1000, 64};
  EXPECT_TRUE(storage.holds(0x1000 + 60, 4));
  EXPECT_FALSE(storage.holds(0x1000 + 61, 4));
  EXPECT_FALSE(storage.holds(INT64_MAX, 4));
  EXPECT_FALSE(storage.holds(INT64_MIN, 4));
}

}  // namespace
}  // namespace piton::execute
