// Transport, and this host's devices.

#include <nanobind/nanobind.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/python/arguments.h"
#include "weft/python/bind.h"
#include "weft/python/buffer.h"
#include "weft/python/driver.h"
#include "weft/python/errors.h"
#include "weft/python/log.h"
#include "weft/python/mailbox.h"
#include "weft/python/options.h"
#include "weft/python/region.h"
#include "weft/python/values.h"
#include "weft/transport/device.h"
#include "weft/transport/transport.h"

namespace weft::python {
namespace {

using Filter = As<"weft._options.DeviceFilter | None">;
using DeviceList = As<"list[weft._values.Device]">;

std::shared_ptr<SharedTransport> OpenTransport(nb::handle given) {
  Courier::Start();
  TransportOptions options = ToTransportOptions(given);
  options.log = Log;
  auto shared = std::make_shared<SharedTransport>();
  if (nb::object hook = given.attr("on_operation"); !hook.is_none()) {
    if (!PyCallable_Check(hook.ptr()))
      RaiseType("on_operation", "callable", hook);
    shared->hook = MakeHook(std::move(hook));
    options.on_operation = std::bind_front(Report, shared->hook);
  }
  shared->transport =
      ValueOf(Unlocked([&] { return CreateTransport(options); }));
  shared->close_timeout = options.close_timeout;
  return shared;
}

void CloseTransport(SharedTransport& self, bool failed) {
  const std::shared_ptr<Transport> last = std::move(self.transport);
  std::vector<std::shared_ptr<Driver>> own = Driver::All();
  std::erase_if(own,
                [&](const auto& one) { return one->owner().get() != &self; });
  Driver::Finish(own, failed);
  if (self.hook != nullptr) Unhook(std::move(self.hook));
}

// `make` takes the transport, and returns a StatusOr<MemoryHandle>.
template <class Make>
Registered NewMemory(const SharedTransport& self, Make make) {
  const std::shared_ptr<Transport> transport = self.Get();
  return Registered::Of(ValueOf(Unlocked([&] { return make(*transport); })));
}

void DefineRegistration(nb::class_<SharedTransport>& transport) {
  transport
      .def(
          "register",
          [](const SharedTransport& self, Data memory, Access access,
             Filter devices) {
            std::optional<DeviceFilter> filter;
            if (!devices.object.is_none()) filter = ToDeviceFilter(devices);
            return Registered::Of(*self.Get(), Buffer(memory), access, filter);
          },
          "memory"_a, "access"_a = Access::kLocal, nb::kw_only(),
          "devices"_a = nb::none(),
          R"(Register an array, a tensor or any buffer in place, on the host or a GPU.

It is slow, and on RDMA it locks the pages: do it once. The handle keeps `memory`
alive. With `devices`, only those RDMA devices serve it.)")
      .def(
          "allocate",
          [](const SharedTransport& self, Size size, Access access) {
            const size_t bytes = ToSize("size", size);
            return NewMemory(self, [&](Transport& own) {
              return own.Allocate(bytes, access);
            });
          },
          "size"_a, "access"_a = Access::kLocal,
          "Zeroed memory, which peers on this host map: the fastest path "
          "there.")
      .def(
          "allocate_cuda",
          [](const SharedTransport& self, int device, Size size,
             Access access) {
            const size_t bytes = ToSize("size", size);
            Registered memory = NewMemory(self, [&](Transport& own) {
              return own.AllocateCuda(device, bytes, access);
            });
            memory.region->device = device;
            return memory;
          },
          "device"_a, "size"_a, "access"_a = Access::kLocal,
          "As allocate, on a GPU. torch.from_dlpack makes a tensor of it.")
      .def(
          "register_dmabuf",
          [](const SharedTransport& self, int fd, size_t offset, Size size,
             Access access) {
            const size_t bytes = ToSize("size", size);
            return NewMemory(self, [&](Transport& own) {
              return own.RegisterDmabuf(fd, offset, bytes, access);
            });
          },
          "fd"_a, "offset"_a, "size"_a, "access"_a = Access::kLocal,
          "Register part of any device's dma-buf. It needs the verbs backend.");
}

DeviceList ToDeviceList(const std::vector<Device>& devices) {
  nb::list list;
  for (const Device& device : devices) list.append(ToPython(device));
  return nb::object(list);
}

}  // namespace

void BindTransport(nb::module_& module) {
  nb::class_<SharedTransport> transport(
      module, "Transport", nb::is_weak_referenceable(),
      "Registers memory and makes workers: see create_transport. A context "
      "manager.");
  transport
      .def(
          "create_worker",
          [](SharedTransport& self, Seconds spin) {
            WorkerOptions options;
            if (spin) options.spin = ToDuration(spin);
            return Driver::Start(self.shared_from_this(), options);
          },
          nb::kw_only(), "spin"_a = nb::none(),
          "Start a worker. It polls for `spin` seconds before it sleeps: 200 "
          "microseconds by default.")
      .def_prop_ro(
          "backend",
          [](const SharedTransport& self) {
            return Text(self.Get()->backend());
          },
          R"(Such as "ucx", "verbs", "libfabric" or "tcp".)")
      .def_prop_ro(
          "reason",
          [](const SharedTransport& self) {
            return Text(self.Get()->reason());
          },
          "Why that backend was chosen.")
      .def(
          "stats", [](const SharedTransport& self) -> As<"weft._values.Stats"> {
            return ToPython(self.Get()->stats());
          },
          "The totals of all its workers, past and present.")
      .def(
          "close", [](SharedTransport& self) { CloseTransport(self, false); },
          "Close its workers. Its memory stays until that is closed or "
          "dropped.");
  DefineRegistration(transport);
  DefineContext(transport, CloseTransport);
  module.def("open_transport", OpenTransport, "options"_a);

  module.def(
      "list_devices", [] { return ToDeviceList(Unlocked(ListDevices)); },
      "Every RDMA port of this host, active or not.");
  module.def(
      "find_devices",
      [](Filter filter, const std::vector<std::string>& interfaces) {
        const DeviceFilter wanted = ToDeviceFilter(filter);
        return ToDeviceList(
            ValueOf(Unlocked([&] { return FindDevices(wanted, interfaces); })));
      },
      "filter"_a = nb::none(), "interfaces"_a = nb::tuple(),
      "The active ports that match. UnavailableError says why there are none.");
}

}  // namespace weft::python
