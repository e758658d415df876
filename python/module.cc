// The module weft._core, which weft/__init__.py presents.

#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <vector>

#include "weft/python/bind.h"
#include "weft/python/driver.h"
#include "weft/python/mailbox.h"
#include "weft/transport/device.h"
#include "weft/transport/insight.h"
#include "weft/transport/slice.h"
#include "weft/transport/stats.h"

namespace weft::python {
namespace {

void BindEnums(nb::module_& module) {
  nb::enum_<Access>(module, "Access",
                    "What peers may do to memory. Atomics need READ_WRITE.")
      .value("LOCAL", Access::kLocal)
      .value("READ", Access::kRead)
      .value("WRITE", Access::kWrite)
      .value("READ_WRITE", Access::kReadWrite);
  nb::enum_<Path>(module, "Path", "How gets and puts through a key travel.")
      .value("NATIVE", Path::kNative)
      .value("MAPPED", Path::kMapped)
      .value("CHECKED", Path::kChecked)
      .value("DEVICE_RING", Path::kDeviceRing);
  nb::enum_<MemoryKind>(module, "MemoryKind", "Where memory is.")
      .value("HOST", MemoryKind::kHost)
      .value("CUDA", MemoryKind::kCuda)
      .value("DMABUF", MemoryKind::kDmabuf);
  nb::enum_<LinkLayer>(module, "LinkLayer", "What an RDMA port is wired to.")
      .value("INFINIBAND", LinkLayer::kInfiniBand)
      .value("ETHERNET", LinkLayer::kEthernet);
  nb::enum_<PortState>(module, "PortState", "Only an ACTIVE port is used.")
      .value("DOWN", PortState::kDown)
      .value("INIT", PortState::kInit)
      .value("ARMED", PortState::kArmed)
      .value("ACTIVE", PortState::kActive);
  nb::enum_<GidType>(module, "GidType", "The protocol of a port's address.")
      .value("INFINIBAND", GidType::kInfiniBand)
      .value("ROCE_V1", GidType::kRoceV1)
      .value("ROCE_V2", GidType::kRoceV2);
  nb::enum_<Rail::State>(module, "RailState", "Whether a rail carries data.")
      .value("CONNECTING", Rail::State::kConnecting)
      .value("UP", Rail::State::kUp)
      .value("DOWN", Rail::State::kDown);
  nb::enum_<OperationRecord::Kind>(module, "OperationKind",
                                   "What an OperationRecord is of.")
      .value("SEND", OperationRecord::Kind::kSend)
      .value("RECV", OperationRecord::Kind::kRecv)
      .value("PUT", OperationRecord::Kind::kPut)
      .value("GET", OperationRecord::Kind::kGet)
      .value("ATOMIC", OperationRecord::Kind::kAtomic);
}

// For the package's own Python code.
void BindPlumbing(nb::module_& module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::new_([] { return std::make_shared<Mailbox>(); }))
      .def("fileno", &Mailbox::fd)
      .def("take", &Mailbox::Take,
           nb::sig("def take(self) -> list[typing.Any]"));
  module.def(
      "courier_mailboxes",
      [] {
        Courier::Start();
        return std::vector{&Courier::Get().calls, &Courier::Get().garbage};
      },
      nb::rv_policy::reference);
  module.def("close_workers_for_good", &Driver::FinishForGood);
}

}  // namespace
}  // namespace weft::python

NB_MODULE(_core, module) {
  namespace python = weft::python;
  // What pending operations and daemon threads hold at exit is no fault.
  nanobind::set_leak_warnings(false);
  module.doc() =
      "The compiled part of the package. Import its names from weft.";
  module.attr("VERSION") = WEFT_VERSION;
  python::BindEnums(module);
  python::BindPlumbing(module);
  python::BindOp(module);
  python::BindMemory(module);
  python::BindEndpoint(module);
  python::BindWorker(module);
  python::BindTransport(module);
  python::BindGroup(module);
}
