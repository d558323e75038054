// Binds the simulated device, and converts Python's launch arguments for it.
#include "runtime/device.h"

#include <pthread.h>

#include <mutex>
#include <tuple>

#include "bindings/stopper.h"
#include "check/hazards.h"
#include "support/error.h"

namespace piton::bindings {
namespace {

using runtime::Kernel;
using runtime::L2Start;
using runtime::LaunchMode;
using namespace nb::literals;

// Returns the register value for one launch argument. A tensor gives its address.
int64_t to_bits(nb::handle arg, const buffer::Param& param, DType dtype) {
  if (is_float(dtype))
    return encode_float(static_cast<float>(nb::cast<double>(nb::float_(arg))), dtype);
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  const bool is_tensor = param.is_pointer && !PyLong_Check(arg.ptr());
  const nb::object number = is_tensor ? arg.attr(data_ptr)() : nb::int_(arg);
  return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
}

execute::Grid to_grid(const std::array<nb::object, 3>& extents, Loc loc) {
  execute::Grid grid{};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    int overflows = 0;
    grid[axis] = PyLong_AsLongLongAndOverflow(extents[axis].ptr(), &overflows);
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (overflows != 0)
      fail(Fault::Limit, loc, "an extent of the grid does not fit 64 bits. Use larger tiles");
  }
  return grid;
}

// The number of forks between the process that loaded this module and the current process.
int forks = 0;

// A device that all Python threads share. A mutex serialises launches, and keeps storages from
// being detached during one. A launch releases the GIL, so other Python threads keep running.
class SharedDevice {
 public:
  using Extents = std::array<nb::object, 3>;

  template <class Work>
  auto exclusively(const Work& work) {
    if (forks_ != forks) recover_from_fork();
    std::unique_lock lock(state_->mutex, std::try_to_lock);
    if (!lock) {
      const WithoutGil released;
      lock.lock();
    }
    return work(state_->device);
  }

  template <class Work>
  auto launch(const Kernel& kernel, const Extents& grid, const nb::sequence& args, int threads,
              const Work& work) {
    const buffer::Program& program = kernel.program;
    if (nb::len(args) != program.argument_count()) {
      fail(Fault::Invalid, program.loc, "expected ", program.argument_count(), " arguments, got ",
           nb::len(args));
    }
    std::vector<int64_t> bits(program.argument_count());
    for (const ParamId param : program.params.ids()) {
      if (program.is_workspace(param)) continue;
      const DType dtype = program.registers[buffer::param_register(param)].dtype;
      bits[param.index] = to_bits(args[param.index], program.params[param], dtype);
    }
    // A forked process launches on one thread, because OpenMP's threads do not survive a fork.
    const execute::Launch launch{to_grid(grid, program.loc), bits, 0, forks == 0 ? threads : 1};
    Interruptible guard("launch");
    return exclusively([&](runtime::Device& device) {
      guard.stopper.restart_clock();
      const WithoutGil released;
      return work(device, launch);
    });
  }

 private:
  struct State {
    // The mutex is recursive because a signal handler may free a tensor during a launch.
    std::recursive_mutex mutex;
    runtime::Device device;
  };

  // Replaces the device if another thread was launching when the process forked, since that launch
  // may have left it in any state. The list of storages is kept: it only changes under the GIL.
  void recover_from_fork() {
    forks_ = forks;
    if (state_->mutex.try_lock()) {
      state_->mutex.unlock();
      return;
    }
    auto fresh = std::make_unique<State>();
    fresh->device.memory.attach_all(state_->device.memory);
    // The old state is leaked, because its destructor cannot run safely.
    std::ignore = std::exchange(state_, std::move(fresh)).release();
  }

  int forks_ = forks;
  std::unique_ptr<State> state_ = std::make_unique<State>();
};

// What a kernel does with its pointer parameters.
struct PointerUses : buffer::Effects {
  buffer::Origins address_inputs;  // the parameters that the kernel's address slice accesses
  buffer::Origins pointers;        // all pointer parameters, used or not
};

// Converts a launch's prints and out-of-bounds accesses for Python. Most launches have neither and
// get None, which saves them an allocation.
nb::object output_of(execute::LaunchResult result) {
  if (result.out_of_bounds.empty() && result.printed.empty()) return nb::none();
  return nb::cast(std::move(result));
}

}  // namespace

void bind_device(nb::module_& module) {
  using Grid = SharedDevice::Extents;
  using execute::Launch;
  using runtime::Device;
  pthread_atfork(nullptr, nullptr, [] { ++forks; });

  nb::enum_<L2Start>(module, "L2Start")
      .value("carry", L2Start::Carry)
      .value("cold", L2Start::Cold)
      .value("warm", L2Start::Warm);

  nb::enum_<LaunchMode>(module, "LaunchMode")
      .value("full", LaunchMode::Full)
      .value("timing_only", LaunchMode::TimingOnly)
      .value("dry_run", LaunchMode::DryRun);

  using execute::OutOfBounds;
  nb::enum_<OutOfBounds::Kind>(module, "OutOfBoundsKind")
      .value("unmasked", OutOfBounds::Kind::Unmasked)
      .value("masked_lane", OutOfBounds::Kind::MaskedLane)
      .value("masked_scalar", OutOfBounds::Kind::MaskedScalar)
      .value("masked_atomic", OutOfBounds::Kind::MaskedAtomic)
      .value("rest_of_row", OutOfBounds::Kind::RestOfRow);
  nb::class_<OutOfBounds>(module, "OutOfBounds")
      .def_ro("description", &OutOfBounds::description)
      .def_ro("is_store", &OutOfBounds::is_store)
      .def_ro("kind", &OutOfBounds::kind)
      .def_prop_ro("file", [](const OutOfBounds& access) { return access.loc.file; })
      .def_prop_ro("line", [](const OutOfBounds& access) { return access.loc.line; });
  nb::class_<execute::LaunchResult>(module, "LaunchOutput")
      .def(nb::init<std::vector<OutOfBounds>, std::string>())
      .def_ro("printed", &execute::LaunchResult::printed)
      .def_ro("out_of_bounds", &execute::LaunchResult::out_of_bounds);

  using check::Hazard;
  nb::class_<Hazard>(module, "Hazard")
      .def_ro("message", &Hazard::message)
      .def_ro("memory", &Hazard::memory)
      .def_prop_ro("file", [](const Hazard& hazard) { return hazard.loc.file; })
      .def_prop_ro("line", [](const Hazard& hazard) { return hazard.loc.line; })
      .def_prop_ro("other_file", [](const Hazard& hazard) { return hazard.other.file; })
      .def_prop_ro("other_line", [](const Hazard& hazard) { return hazard.other.line; })
      .def("__repr__", [](const Hazard& hazard) { return hazard.message; });

  nb::class_<PointerUses>(module, "PointerUses")
      .def_ro("reads", &PointerUses::reads)
      .def_ro("writes", &PointerUses::writes)
      .def_ro("address_inputs", &PointerUses::address_inputs)
      .def_ro("pointers", &PointerUses::pointers)
      .def_ro("prints_or_asserts", &PointerUses::reports);
  module.def("uses_of", [](const Kernel& kernel) {
    PointerUses uses{kernel.effects, kernel.address_slice().touched};
    for (const ParamId param : kernel.program.params.ids()) {
      if (kernel.program.params[param].is_pointer) uses.pointers.insert(param);
    }
    for (auto* origins : {&uses.reads, &uses.writes, &uses.address_inputs, &uses.pointers})
      std::erase_if(*origins, [&](ParamId origin) { return kernel.program.is_workspace(origin); });
    return uses;
  });

  nb::class_<SharedDevice>(module, "Device")
      .def(nb::init<>())
      .def("attach",
           [](SharedDevice& self, int64_t address, int64_t bytes) {
             self.exclusively([&](Device& device) { device.memory.attach(address, bytes); });
           })
      .def("detach",
           [](SharedDevice& self, int64_t address) {
             self.exclusively([&](Device& device) { device.memory.detach(address); });
           })
      .def("holds",
           [](SharedDevice& self, int64_t address) {
             return self.exclusively([&](Device& device) { return device.memory.holds(address); });
           })
      .def("drop_stray_stores",
           [](SharedDevice& self, bool drops) {
             self.exclusively([&](Device& device) { device.drops_stray_stores = drops; });
           })
      .def(
          "flush_l2",
          [](SharedDevice& self, bool by_writing) {
            self.exclusively([&](Device& device) { device.flush_l2(by_writing); });
          },
          nb::arg("by_writing") = false)
      .def("l2_contents",
           [](SharedDevice& self, const std::shared_ptr<Chip>& chip,
              const std::vector<int64_t>& hosts) {
             return self.exclusively(
                 [&](Device& device) { return device.l2_contents(chip, hosts); });
           })
      .def("set_l2_contents",
           [](SharedDevice& self, const std::shared_ptr<Chip>& chip,
              const std::vector<int64_t>& hosts, const runtime::L2Contents& contents) {
             self.exclusively(
                 [&](Device& device) { device.set_l2_contents(chip, hosts, contents); });
           })
      .def(
          "run",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads, execute::Watcher* watcher) {
            return output_of(
                self.launch(kernel, grid, args, threads, [&](Device& device, Launch launch) {
                  launch.watcher = watcher;
                  return device.run(kernel, launch);
                }));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "watcher"_a = nb::none())
      .def(
          "dry_run",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads, execute::Watcher* watcher, bool values) {
            return output_of(
                self.launch(kernel, grid, args, threads, [&](Device& device, Launch launch) {
                  launch.watcher = watcher;
                  return device.dry_run(kernel, launch, values);
                }));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "watcher"_a.none(), "values"_a)
      .def(
          "simulate",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads, L2Start start, LaunchMode mode, const simulate::Request* request) {
            auto [result, timing] =
                self.launch(kernel, grid, args, threads, [&](Device& device, const Launch& launch) {
                  return device.simulate(kernel, launch, start, mode,
                                         request ? *request : simulate::Request{});
                });
            return nb::make_tuple(output_of(std::move(result)), std::move(timing));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "l2"_a, "mode"_a = LaunchMode::Full,
          "request"_a = nb::none())
      .def(
          "find_hazards",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads) {
            return self.launch(kernel, grid, args, threads,
                               [&](Device& device, const Launch& launch) {
                                 return check::find_hazards(device, kernel, launch);
                               });
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a = 1);
}

}  // namespace piton::bindings
