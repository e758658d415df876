#include "weft/python/values.h"

#include <nanobind/nanobind.h>

#include <cstdint>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "weft/python/arguments.h"
#include "weft/python/errors.h"
#include "weft/python/interpreter.h"

namespace weft::python {
namespace {

// A named tuple, without running its constructor.
nb::object MakeTuple(nb::handle type, const nb::tuple& fields) {
  return Checked(
      PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(type.ptr()),
                          nb::make_tuple(fields).ptr(), nullptr));
}

// Collects the fields of a dataclass.
class Fields {
 public:
  template <class T>
  Fields& Add(const char* name, const T& value) {
    fields_[name] = value;
    return *this;
  }
  Fields& Add(const char* name, const std::string& text) {
    return Add(name, Text(text));
  }

  nb::object Make(const char* type) const {
    const nb::object factory = nb::steal(FromPackage("weft._values", type));
    return Checked(Parking([&] {
      return PyObject_VectorcallDict(factory.ptr(), nullptr, 0, fields_.ptr());
    }));
  }

 private:
  nb::dict fields_;
};

template <class T, class Convert>
nb::tuple TupleOf(const std::vector<T>& items, Convert convert) {
  nb::list list;
  for (const T& item : items) list.append(convert(item));
  return nb::tuple(list);
}

}  // namespace

nb::object ToPython(const Message& message) {
  static const nb::handle type = FromPackage("weft._values", "Message");
  return MakeTuple(type, nb::make_tuple(ToBytes(message.bytes),
                                        static_cast<uint64_t>(message.tag)));
}

nb::object ToPython(const MessageInfo& info) {
  static const nb::handle type = FromPackage("weft._values", "MessageInfo");
  return MakeTuple(type,
                   nb::make_tuple(info.size, static_cast<uint64_t>(info.tag)));
}

nb::object ToPython(const Description& description) {
  const auto rail = [](const Rail& one) {
    return Fields()
        .Add("local", one.local)
        .Add("remote", one.remote)
        .Add("state", one.state)
        .Add("bytes", one.bytes)
        .Make("Rail");
  };
  return Fields()
      .Add("backend", description.backend)
      .Add("peer", description.peer)
      .Add("device", description.device)
      .Add("lanes", description.lanes)
      .Add("rdma", description.rdma)
      .Add("fallback", description.fallback)
      .Add("rails", TupleOf(description.rails, rail))
      .Add("_line", description.ToString())
      .Make("Description");
}

nb::object ToPython(const Counters& counters) {
  return Fields()
      .Add("stream_bytes_sent", counters.stream_bytes_sent)
      .Add("stream_bytes_received", counters.stream_bytes_received)
      .Add("messages_sent", counters.messages_sent)
      .Add("messages_received", counters.messages_received)
      .Add("message_bytes_sent", counters.message_bytes_sent)
      .Add("message_bytes_received", counters.message_bytes_received)
      .Add("puts", counters.puts)
      .Add("gets", counters.gets)
      .Add("atomics", counters.atomics)
      .Add("put_bytes", counters.put_bytes)
      .Add("get_bytes", counters.get_bytes)
      .Add("transfers", counters.transfers)
      .Add("doorbells", counters.doorbells)
      .Add("zero_copy_bytes", counters.zero_copy_bytes)
      .Add("credit_stalls", counters.credit_stalls)
      .Add("errors", counters.errors)
      .Add("fallbacks", counters.fallbacks)
      .Add("timeouts", counters.timeouts)
      .Add("grant_fallbacks", counters.grant_fallbacks)
      .Add("failovers", counters.failovers)
      .Make("Counters");
}

nb::object ToPython(const Stats& stats) {
  nb::dict rails, fallbacks, latency;
  for (const Stats::RailBytes& rail : stats.rails) {
    rails[nb::make_tuple(Text(rail.local), Text(rail.remote))] = rail.bytes;
  }
  for (const Stats::Fallbacks& kind : stats.fallbacks) {
    fallbacks[Text(kind.reason)] = kind.count;
  }
  for (const Stats::Histogram::Bucket& bucket : stats.latency.buckets) {
    latency[nb::float_(absl::ToDoubleSeconds(bucket.up_to))] = bucket.count;
  }
  return Fields()
      .Add("native_bytes", stats.native_bytes)
      .Add("mapped_bytes", stats.mapped_bytes)
      .Add("checked_bytes", stats.checked_bytes)
      .Add("device_ring_bytes", stats.device_ring_bytes)
      .Add("staged_bytes", stats.staged_bytes)
      .Add("sent_bytes", stats.sent_bytes)
      .Add("received_bytes", stats.received_bytes)
      .Add("rails", rails)
      .Add("bytes_in_flight", stats.bytes_in_flight)
      .Add("pinned_bytes", stats.pinned_bytes)
      .Add("timeouts", stats.timeouts)
      .Add("failovers", stats.failovers)
      .Add("fallbacks", fallbacks)
      .Add("latency", latency)
      .Add("latency_sum", absl::ToDoubleSeconds(stats.latency.sum))
      .Add("_prometheus", stats.ToPrometheus())
      .Make("Stats");
}

nb::object ToPython(const Device& device) {
  const auto gid = [](const Gid& one) {
    return Fields()
        .Add("index", one.index)
        .Add("address", one.address)
        .Add("type", one.type)
        .Add("interface", one.interface)
        .Make("Gid");
  };
  return Fields()
      .Add("name", device.name)
      .Add("port", device.port)
      .Add("state", device.state)
      .Add("link_layer", device.link_layer)
      .Add("gbps", device.gbps)
      .Add("mtu", device.mtu)
      .Add("numa_node", device.numa_node)
      .Add("gids", TupleOf(device.gids, gid))
      .Add("interfaces", TupleOf(device.interfaces, Text))
      .Add("pci_path", device.pci_path)
      .Make("Device");
}

}  // namespace weft::python
