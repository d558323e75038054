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
using runtime::Leaves;
using namespace nb::literals;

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

int forks = 0;  // between the process that loaded this module and this one

// Launches take turns, and no storage goes while one runs. Other Python threads go on meanwhile.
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
    if (nb::len(args) != program.params.size()) {
      fail(Fault::Invalid, program.loc, "expected ", program.params.size(), " arguments, got ",
           nb::len(args));
    }
    std::vector<int64_t> bits(program.params.size());
    for (size_t i = 0; i < bits.size(); ++i) {
      bits[i] =
          to_bits(args[i], program.params[i], program.registers[buffer::kFirstParam + i].dtype);
    }
    // OpenMP's threads do not survive a fork.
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
    std::recursive_mutex mutex;  // a signal handler may free a tensor in the middle of a launch
    runtime::Device device;
  };

  // The child lacks the thread that was launching, which may have left the device in any state.
  // Only the list of storages is sure to be whole, since it changes under the GIL.
  void recover_from_fork() {
    forks_ = forks;
    if (state_->mutex.try_lock()) return state_->mutex.unlock();
    auto fresh = std::make_unique<State>();
    fresh->device.memory.attach_all(state_->device.memory);
    std::ignore = std::exchange(state_, std::move(fresh)).release();
  }

  int forks_ = forks;
  std::unique_ptr<State> state_ = std::make_unique<State>();
};

// What a kernel does with its pointer parameters.
struct Uses : buffer::Effects {
  buffer::Origins steers;
  buffer::Origins pointers;  // all of them, used or not
};

// None for the usual launch, which has nothing to say.
nb::object remarks_of(const execute::LaunchResult& result) {
  if (result.strays.empty() && result.printed.empty()) return nb::none();
  return nb::make_tuple(result.printed, result.strays);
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

  nb::enum_<Leaves>(module, "Leaves")
      .value("values", Leaves::Values)
      .value("time", Leaves::Time)
      .value("nothing", Leaves::Nothing);

  using execute::Stray;
  nb::enum_<Stray::Kind>(module, "StrayKind")
      .value("asked", Stray::Kind::asked)
      .value("masked_lane", Stray::Kind::masked_lane)
      .value("masked_scalar", Stray::Kind::masked_scalar)
      .value("masked_atomic", Stray::Kind::masked_atomic)
      .value("rest_of_row", Stray::Kind::rest_of_row);
  nb::class_<Stray>(module, "Stray")
      .def_ro("what", &Stray::what)
      .def_ro("is_store", &Stray::is_store)
      .def_ro("kind", &Stray::kind)
      .def_prop_ro("file", [](const Stray& stray) { return stray.loc.file; })
      .def_prop_ro("line", [](const Stray& stray) { return stray.loc.line; });

  nb::class_<Uses>(module, "Uses")
      .def_ro("reads", &Uses::reads)
      .def_ro("writes", &Uses::writes)
      .def_ro("steers", &Uses::steers)
      .def_ro("pointers", &Uses::pointers)
      .def_ro("reports", &Uses::reports);
  module.def("uses_of", [](const Kernel& kernel) {
    Uses uses{kernel.effects, kernel.skeleton().touched};
    for (int index = 0; index < std::ssize(kernel.program.params); ++index) {
      if (kernel.program.params[index].is_pointer) uses.pointers.insert(index);
    }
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
            return remarks_of(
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
            return remarks_of(
                self.launch(kernel, grid, args, threads, [&](Device& device, Launch launch) {
                  launch.watcher = watcher;
                  return device.dry_run(kernel, launch, values);
                }));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "watcher"_a, "values"_a)
      .def(
          "simulate",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads, L2Start start, Leaves leaves, const simulate::Request* request) {
            auto [result, timing] =
                self.launch(kernel, grid, args, threads, [&](Device& device, const Launch& launch) {
                  return device.simulate(kernel, launch, start, leaves,
                                         request ? *request : simulate::Request{});
                });
            return nb::make_tuple(remarks_of(result), std::move(timing));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "l2"_a, "leaves"_a = Leaves::Values,
          "request"_a = nb::none())
      .def("find_hazards", [](SharedDevice& self, const Kernel& kernel, const Grid& grid,
                              const nb::sequence& args) {
        return self.launch(kernel, grid, args, 1, [&](Device& device, Launch launch) {
          check::HazardFinder finder(kernel.program);
          launch.sink = &finder;
          device.run(kernel, launch);
          return finder.finish();
        });
      });
}

}  // namespace piton::bindings
