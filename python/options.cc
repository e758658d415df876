#include "weft/python/options.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>

#include <cstddef>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/python/arguments.h"

namespace weft::python {
namespace {

template <class T>
void Convert(const char* name, nb::handle value, T& into) {
  if (nb::try_cast(value, into)) return;
  throw nb::type_error(absl::StrFormat("the option %s cannot be %s", name,
                                       nb::repr(value).c_str())
                           .c_str());
}

void Convert(const char* name, nb::handle value, size_t& into) {
  into = ToSize(name, value);
}

void Convert(const char* name, nb::handle value, absl::Duration& into) {
  double seconds = 0;
  Convert(name, value, seconds);
  into = ToDuration(seconds);
}

template <class T>
void Convert(const char* name, nb::handle value, std::optional<T>& into) {
  Convert(name, value, into.emplace());
}

void Convert(const char*, nb::handle value, DeviceFilter& into);
void Convert(const char*, nb::handle value, RdmaOptions& into);
void Convert(const char*, nb::handle value, UcxOptions& into);
void Convert(const char*, nb::handle value, VerbsOptions& into);
void Convert(const char*, nb::handle value, LibfabricOptions& into);

template <class T>
void Read(nb::handle options, const char* name, T& into) {
  const nb::object value = options.attr(name);
  if (!value.is_none()) Convert(name, value, into);
}

void Convert(const char*, nb::handle value, DeviceFilter& into) {
  Read(value, "names", into.names);
  Read(value, "port", into.port);
  Read(value, "link_layer", into.link_layer);
  Read(value, "min_gbps", into.min_gbps);
  Read(value, "numa_node", into.numa_node);
}

void Convert(const char*, nb::handle value, RdmaOptions& into) {
  Read(value, "send_depth", into.send_depth);
  Read(value, "receive_depth", into.receive_depth);
  Read(value, "inline_size", into.inline_size);
  Read(value, "retry_count", into.retry_count);
  Read(value, "ack_timeout", into.ack_timeout);
  Read(value, "traffic_class", into.traffic_class);
  Read(value, "max_transfer_size", into.max_transfer_size);
  Read(value, "max_rails", into.max_rails);
  Read(value, "gid_index", into.gid_index);
  Read(value, "partition_key", into.partition_key);
  Read(value, "relaxed_ordering", into.relaxed_ordering);
}

void Convert(const char*, nb::handle value, UcxOptions& into) {
  Read(value, "shared_memory", into.shared_memory);
  Read(value, "force_native", into.force_native);
  Read(value, "library", into.library);
  if (const nb::object config = value.attr("config"); !config.is_none()) {
    Convert("config", ToList("config", CallPython(config.attr("items"))),
            into.config);
  }
}

void Convert(const char*, nb::handle value, VerbsOptions& into) {
  Read(value, "max_windows", into.max_windows);
  Read(value, "cpu_atomics", into.cpu_atomics);
}

void Convert(const char*, nb::handle value, LibfabricOptions& into) {
  Read(value, "provider", into.provider);
  Read(value, "library", into.library);
}

}  // namespace

TransportOptions ToTransportOptions(nb::handle options) {
  TransportOptions into;
  Read(options, "backend", into.backend);
  Read(options, "require_rdma", into.require_rdma);
  Read(options, "interfaces", into.interfaces);
  Read(options, "devices", into.devices);
  Read(options, "window", into.window);
  Read(options, "max_message_size", into.max_message_size);
  Read(options, "connect_timeout", into.connect_timeout);
  Read(options, "close_timeout", into.close_timeout);
  Read(options, "peer_timeout", into.peer_timeout);
  Read(options, "rdma", into.rdma);
  Read(options, "ucx", into.ucx);
  Read(options, "verbs", into.verbs);
  Read(options, "libfabric", into.libfabric);
  return into;
}

DeviceFilter ToDeviceFilter(nb::handle filter) {
  DeviceFilter into;
  if (!filter.is_none()) Convert("devices", filter, into);
  return into;
}

}  // namespace weft::python
