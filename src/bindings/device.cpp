#include "runtime/device.h"

#include <unistd.h>

#include <chrono>
#include <mutex>

#include "base/error.h"
#include "bindings/bindings.h"
#include "check/hazards.h"

namespace piton::bindings {
namespace {

using runtime::Kernel;
using runtime::L2Start;
using runtime::Leaves;
using namespace nb::literals;

int64_t to_bits(nb::handle arg, const program::Param& param, DType dtype) {
  if (is_float(dtype))
    return encode_float(static_cast<float>(nb::cast<double>(nb::float_(arg))), dtype);
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  const bool is_tensor = param.is_pointer && !PyLong_Check(arg.ptr());
  const nb::object number = is_tensor ? arg.attr(data_ptr)() : nb::int_(arg);
  return static_cast<int64_t>(PyLong_AsUnsignedLongLongMask(number.ptr()));
}

// Launches take turns, and no storage goes while one runs. Other Python threads go on meanwhile.
class SharedDevice {
 public:
  template <class Work>
  auto exclusively(const Work& work) {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) {
      const nb::gil_scoped_release released;
      lock.lock();
    }
    return work(device_);
  }

  template <class Work>
  auto launch(const Kernel& kernel, const execute::Grid& grid, const nb::sequence& args,
              int threads, const Work& work) {
    const program::Program& program = kernel.program;
    if (nb::len(args) != program.params.size()) {
      fail(Fault::Invalid, program.loc, "expected ", program.params.size(), " arguments, got ",
           nb::len(args));
    }
    std::vector<int64_t> bits(program.params.size());
    for (size_t i = 0; i < bits.size(); ++i) {
      bits[i] =
          to_bits(args[i], program.params[i], program.registers[program::kFirstParam + i].dtype);
    }
    execute::Launch launch{grid, bits, 0, getpid() == process_ ? threads : 1};
    launch.check_interrupt = [last = Clock::now()]() mutable {
      if (Clock::now() - last < kSignalInterval) return;
      const nb::gil_scoped_acquire acquired;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      last = Clock::now();
    };
    return exclusively([&](runtime::Device& device) {
      const nb::gil_scoped_release released;
      return work(device, launch);
    });
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kSignalInterval{50};

  pid_t process_ = getpid();    // OpenMP's threads do not survive a fork
  std::recursive_mutex mutex_;  // a signal handler may free a tensor in the middle of a launch
  runtime::Device device_;
};

// What a kernel does with its pointer parameters.
struct Uses : program::Effects {
  program::Origins steers;
};

// None for the usual launch, which has nothing to say.
nb::object remarks_of(const execute::LaunchResult& result) {
  if (!result.stray_load && result.printed.empty()) return nb::none();
  const auto& stray = result.stray_load;
  return nb::make_tuple(result.printed, stray ? nb::object(nb::make_tuple(
                                                    stray->what, stray->loc.file, stray->loc.line))
                                              : nb::none());
}

}  // namespace

void bind_device(nb::module_& module) {
  using execute::Grid;
  using execute::Launch;
  using runtime::Device;
  nb::enum_<L2Start>(module, "L2Start")
      .value("carry", L2Start::Carry)
      .value("cold", L2Start::Cold)
      .value("warm", L2Start::Warm);

  nb::enum_<Leaves>(module, "Leaves")
      .value("values", Leaves::Values)
      .value("time", Leaves::Time)
      .value("nothing", Leaves::Nothing);

  nb::class_<Uses>(module, "Uses")
      .def_ro("reads", &Uses::reads)
      .def_ro("writes", &Uses::writes)
      .def_ro("steers", &Uses::steers)
      .def_ro("reports", &Uses::reports);
  module.def("uses_of",
             [](const Kernel& kernel) { return Uses{kernel.effects, kernel.skeleton().touched}; });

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
             // Finding a storage would place it, so this asks a copy.
             return self.exclusively([&](Device& device) {
               return execute::GlobalMemory(device.memory).find(address).has_value();
             });
           })
      .def(
          "flush_l2",
          [](SharedDevice& self, bool by_writing) {
            self.exclusively([&](Device& device) { device.flush_l2(by_writing); });
          },
          nb::arg("by_writing") = false)
      .def(
          "run",
          [](SharedDevice& self, const Kernel& kernel, const Grid& grid, const nb::sequence& args,
             int threads, execute::Watcher* watcher) {
            return remarks_of(
                self.launch(kernel, grid, args, threads, [&](Device& device, Launch launch) {
                  launch.watcher = watcher;
                  return device.run(kernel, std::move(launch));
                }));
          },
          "kernel"_a, "grid"_a, "args"_a, "threads"_a, "watcher"_a = nb::none())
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
