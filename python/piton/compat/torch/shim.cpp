// The parts of the npu device that PyTorch lets only C++ supply. Their layouts change between
// releases, so shim.py builds this file against the headers of the installed PyTorch.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

constexpr c10::DeviceType kNpu = c10::DeviceType::PrivateUse1;

// The guard of one device, whose work is complete when an op returns. PyTorch's guard for Python
// backends calls Python while an exception unwinds, which aborts if a backward hook raised it.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kNpu; }
  DeviceIndex deviceCount() const noexcept override { return 1; }
  Device getDevice() const override { return {kNpu, 0}; }
  Device exchangeDevice(Device) const override { return getDevice(); }
  void setDevice(Device) const override {}
  void uncheckedSetDevice(Device) const noexcept override {}
  void synchronizeDevice(DeviceIndex) const override {}

  Stream getStream(Device) const override { return Stream(Stream::DEFAULT, getDevice()); }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const override { return getStream(device); }
  Stream exchangeStream(Stream) const override { return getStream(getDevice()); }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}

  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  void synchronizeEvent(void*) const override {}
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  // Without an allocator for it, every `pin_memory=True` in the process would raise.
  c10::Allocator* getPinnedMemoryAllocator() const override { return c10::GetCPUAllocator(); }
};

}  // namespace

extern "C" {

// Returns false if another extension came first. PyTorch uses both objects until the process ends.
bool piton_register_device() {
  if (at::isPrivateUse1HooksRegistered() || c10::impl::hasDeviceGuardImpl(kNpu)) return false;
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::impl::registerDeviceGuard(kNpu, new Guard);
  return true;
}

// Changes the bytes that a storage refers to. What it frees when it dies stays the same.
void piton_point_at(c10::StorageImpl* storage, void* address, size_t nbytes) {
  c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
  const c10::DeleterFnPtr deleter = data.get_deleter();
  data = c10::DataPtr(address, data.release_context(), deleter, data.device());
  storage->set_nbytes(nbytes);
}

// Undoes `_set_storage_data_ptr_access_error_msg`. Before 2.12, only private members can do that.
void piton_allow_address(c10::StorageImpl* storage) {
#ifdef PITON_USES_PRIVATE_MEMBERS
  storage->throw_on_immutable_data_ptr_ = false;
  storage->refresh_has_data_ptr_check();
#else
  storage->clear_data_ptr_access_error_msg_();
#endif
}

}  // extern "C"
