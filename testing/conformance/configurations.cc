// The configurations of Weft's own backends.

#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "weft/testing/configuration.h"
#include "weft/testing/process.h"
#include "weft/transport/device.h"
#include "weft/transport/transport.h"

namespace weft::testing {
namespace {

std::string FromEnvironment(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  std::fprintf(stderr, "%s is not set: run this with `./dev guest`.\n", name);
  std::exit(2);
}

// Container runtimes often forbid this.
bool MayEnterNamespaces() {
  const auto attempt = [] {
    const bool entered =
        unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET) ==
            0 &&
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
    _exit(entered ? 0 : 1);
  };
  return StartProcess(attempt)->Join().empty();
}

Configuration Checked(const std::string& backend) {
  Configuration c;
  if (!MayEnterNamespaces()) {
    c.lacks[Capability::kNamespaces] = "this host forbids user namespaces";
  }
  c.options.backend = c.backend = backend;
  c.options.interfaces = {"lo"};
  c.options.ucx.shared_memory = false;
  return c;
}

Configuration Mapped(const std::string& backend) {
  Configuration c = Checked(backend);
  c.options.ucx.shared_memory = true;
  c.allocated_path = Path::kMapped;
  return c;
}

Configuration UcxNative() {
  Configuration c = Checked("ucx");
  c.options.ucx.force_native = true;
  c.registered_path = c.allocated_path = Path::kNative;
  c.lacks[Capability::kRevocation] = "UCX's emulated put and get check no key";
  c.lacks[Capability::kPassiveTarget] = "UCX emulates put and get on its CPU";
  return c;
}

// Between two guests: see //testing/network.
Configuration OnWire(const std::string& backend) {
  Configuration c = Checked(backend);
  c.options.interfaces = {FromEnvironment("WEFT_GUEST_INTERFACE")};
  c.host = FromEnvironment("WEFT_GUEST_ADDRESS");
  c.lacks[Capability::kRdmaDevice] = "the link is TCP";
  c.emulated = true;
  return c;
}

Configuration OnRdmaDevice(const std::string& backend) {
  Configuration c;
  c.options.backend = c.backend = backend;
  c.options.interfaces = {FromEnvironment("WEFT_RDMA_INTERFACE")};
  c.rdma = true;  // Without require_rdma, as by default, UCX has TCP too.
  c.host = FromEnvironment("WEFT_RDMA_ADDRESS");
  c.registered_path = c.allocated_path = Path::kNative;
  c.lacks[Capability::kSparseMemory] = "the device pins every page";
  c.emulated = std::getenv("WEFT_GUEST_ADDRESS") != nullptr;
  return c;
}

Configuration Verbs() {
  Configuration c = OnRdmaDevice("verbs");
  c.read_only_path = c.grant_path = Path::kNative;
  c.gathered_pages = 8;
  // Between two guests, nothing can be shared.
  if (std::getenv("WEFT_TEST_ROLE") == nullptr)
    c.allocated_path = Path::kMapped;
  // Loads the providers once, not in every process.
  if (c.emulated) ListDevices();
  return c;
}

Configuration UcxRdma() {
  Configuration c = OnRdmaDevice("ucx");
  c.native_denial = absl::StatusCode::kUnavailable;
  c.options.ucx.shared_memory = false;
  // Loads UCX once, not in every process. Without a worker, nothing stays open.
  if (c.emulated) CreateTransport(c.options).IgnoreError();
  return c;
}

Configuration OnLibfabric(Configuration c, const std::string& provider) {
  c.options.libfabric.provider = provider;
  c.lacks[Capability::kCloseOnExec] = "libfabric does not ask for it";
  c.lacks[Capability::kDmabuf] = "a provider would take one for host memory";
  return c;
}

Configuration LibfabricTcp() {
  Configuration c = OnLibfabric(Checked("libfabric"), "tcp");
  // Starts libfabric once, not in every process.
  const auto loaded = CreateTransport(c.options);
  if (loaded.ok() &&
      (*loaded)->reason().find("libfabric 1.17") != std::string::npos) {
    c.lacks[Capability::kTidyLibrary] = "on TCP, libfabric 1.17 loses 1 KiB";
  }
  return c;
}

Configuration LibfabricVerbs() {
  Configuration c = OnLibfabric(OnRdmaDevice("libfabric"), "verbs");
  c.options.ucx.shared_memory = false;
  c.gathered_pages = 4;
  // Loads libfabric once, not in every process. This opens no device.
  void* const library = dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  const auto version =
      reinterpret_cast<uint32_t (*)()>(dlsym(library, "fi_version"));
  if (version != nullptr && version() >> 16 > 1) {
    c.lacks[Capability::kTidyLibrary] =
        "on verbs, libfabric 2 loses each receive";
  }
  return c;
}

// See //testing/efa.
Configuration LibfabricEfa() {
  Configuration c = OnLibfabric(LibfabricVerbs(), "efa");
  c.gathered_pages = 1;
  return c;
}

// With every interface of the guest, which has at least two.
Configuration WithRails(Configuration c) {
  c.options.interfaces =
      absl::StrSplit(FromEnvironment("WEFT_RDMA_INTERFACES"), ',');
  c.rails = c.options.interfaces.size();
  return c;
}

[[maybe_unused]] const bool registered =
    RegisterConfiguration("tcp_checked", [] { return Checked("tcp"); }) &&
    RegisterConfiguration("tcp_mapped", [] { return Mapped("tcp"); }) &&
    RegisterConfiguration("tcp", [] { return OnWire("tcp"); }) &&
    RegisterConfiguration("ucx_checked", [] { return Checked("ucx"); }) &&
    RegisterConfiguration("ucx_mapped", [] { return Mapped("ucx"); }) &&
    RegisterConfiguration("ucx_native", UcxNative) &&
    RegisterConfiguration("ucx_tcp", [] { return OnWire("ucx"); }) &&
    RegisterConfiguration("verbs", Verbs) &&
    RegisterConfiguration("verbs_rails", [] { return WithRails(Verbs()); }) &&
    RegisterConfiguration("libfabric_tcp", LibfabricTcp) &&
    RegisterConfiguration(
        "libfabric_mapped",
        [] { return OnLibfabric(Mapped("libfabric"), "tcp"); }) &&
    RegisterConfiguration("libfabric_verbs", LibfabricVerbs) &&
    RegisterConfiguration("libfabric_rails",
                          [] { return WithRails(LibfabricVerbs()); }) &&
    RegisterConfiguration("libfabric_efa", LibfabricEfa) &&
    RegisterConfiguration("libfabric_efa_rails",
                          [] { return WithRails(LibfabricEfa()); }) &&
    RegisterConfiguration("ucx_rdma", UcxRdma) &&
    RegisterConfiguration("ucx_rails", [] { return WithRails(UcxRdma()); });

}  // namespace
}  // namespace weft::testing
